"""What a fitted model gives: predictions, intervals, novelty, scores, shortlists and totals."""
