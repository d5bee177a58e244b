"""The ``report`` command."""

from __future__ import annotations

from argparse import Namespace

from .._certificate.page import certificate_page
from .._certify.requirements.page import verdict_page
from .files import VerifiedFile, write


def run(args: Namespace) -> int:
    file = VerifiedFile.read(args.file)
    if file.verdict is not None:
        page = verdict_page(file.verdict, file)
    else:
        page = certificate_page(file.certified, file)
    write(page, args.output)
    if any(c._is_void for c in file.certificates):
        print("The certificate is NOT GUARANTEED, and the page says so.")
    return 0
