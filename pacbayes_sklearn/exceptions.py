"""Warnings and errors raised by this package."""

__all__ = [
    "CertificateVerificationError",
    "CertificateWarning",
    "DataLeakageWarning",
    "VacuousCertificateWarning",
]


class CertificateWarning(UserWarning):
    """Something limits what a certificate says, or how its input was read."""


class DataLeakageWarning(CertificateWarning):
    """The certification rows may have shaped what had to be fixed without them."""


class VacuousCertificateWarning(CertificateWarning):
    """The certificate does not beat the best constant answer."""


class CertificateVerificationError(ValueError):
    """A certificate's figures do not follow from its evidence, or it was edited."""
