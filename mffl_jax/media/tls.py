"""Has FFmpeg verify a camera's certificate. Left alone, it either trusts every one or knows no authority."""

import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from mffl_jax.errors import UserError

_PORTS = {"https": 443, "rtsps": 322}


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from None
    except ValueError:
        raise UserError(
            f"{path} is not a certificate in PEM form. To convert one: openssl x509 -inform der -in IN -out OUT"
        ) from None


def authorities(certificate: Path | None) -> str:
    """The file of all that is trusted. Python's default honours SSL_CERT_FILE."""
    return str(certificate or ssl.get_default_verify_paths().cafile or certifi.where())


def new_context() -> ssl.SSLContext:
    """It verifies as FFmpeg does. Python's default also refuses many home-made certificates, for their form alone."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def options(url: str, certificate: Path | None, timeout: float) -> dict[str, str]:
    """For any URL, since a plain one may redirect to TLS."""
    verified = {"tls_verify": "1", "ca_file": authorities(certificate)}
    own = read_certificates(certificate) if certificate else []
    if not own or not (address := _address(url)):
        return verified
    try:
        shown = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(address, timeout=timeout))
    except OSError:
        return verified
    # A camera's own certificate rarely names its address. Holding that very one proves more than a name does.
    names = [name for each in own if each.public_bytes(Encoding.DER) == shown for name in _names(each)]
    return verified | ({"verifyhost": names[0].replace("*", "camera")} if names else {})


def objection(url: str, options: dict[str, str], timeout: float) -> str | None:
    """What is wrong with the server's certificate, if anything. FFmpeg only says that it could not read."""
    if not (address := _address(url)):
        return None
    try:
        context = new_context()
        context.load_verify_locations(options["ca_file"])
        context.check_hostname = "verifyhost" not in options
        with (
            socket.create_connection(address, timeout) as plain,
            context.wrap_socket(plain, server_hostname=address[0]),
        ):
            return None
    except ssl.SSLCertVerificationError as error:
        return error.verify_message.rstrip(".")
    except OSError:
        return None


def _address(url: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(url)
        return (parts.hostname or "", parts.port or _PORTS[parts.scheme]) if parts.scheme in _PORTS else None
    except ValueError:
        return None


def _names(certificate: x509.Certificate) -> list[str]:
    try:
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = [*alternatives.get_values_for_type(x509.DNSName), *alternatives.get_values_for_type(x509.IPAddress)]
    except x509.ExtensionNotFound:
        names = []
    common = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return [str(name) for name in (*names, *(attribute.value for attribute in common))]
