"""What Python, commands and pipelines all call: fit, predict, evaluate, suggest and estimate."""
