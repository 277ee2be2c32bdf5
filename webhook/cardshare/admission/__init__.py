"""Checks, injection and AdmissionReview, as pure functions."""
