"""A TLS key for one local cluster, which lives in memory."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

_VALIDITY = timedelta(days=365)
"""Before and after the present, so that neither a long job nor a corrected clock outlasts it."""


def temporary_security() -> Security:
    """A new self-signed key, which every process of a cluster has and requires of the others.

    dask's `Security.temporary` makes an RSA key, which takes a tenth of a second longer to start
    a cluster with.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=dxnv"), datetime.now(UTC).replace(tzinfo=None)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _VALIDITY,
        not_valid_after=now + _VALIDITY,
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    public = certificate.public_bytes(pem).decode()
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    settings = {"tls_ca_file": public}
    for role in "client", "scheduler", "worker":
        settings |= {f"tls_{role}_cert": public, f"tls_{role}_key": private.decode()}
    return Security(require_encryption=True, **settings)
