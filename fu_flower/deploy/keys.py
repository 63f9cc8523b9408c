"""The federation's certificate authority, the server's certificate, and the sites' keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fu_flower.deploy.federation import as_ip
from fu_flower.utils.errors import BadInput

AUTHORITY_DAYS = 3650
SERVER_DAYS = 397
_NEW_AUTHORITY = "Make a new authority with `fu deploy renew DIR --authority`."


@dataclass(frozen=True)
class Credential:
    """A private key and its certificate."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @property
    def key_text(self) -> str:
        """The key as PEM."""
        return _private_text(self.key, PrivateFormat.PKCS8)

    @property
    def certificate_text(self) -> str:
        """The certificate as PEM."""
        return self.certificate.public_bytes(Encoding.PEM).decode()


def new_authority() -> Credential:
    """Return a self-signed authority that can sign servers and no further authority."""
    key, name = _new_key(), _name("fu-flower authority")
    certificate = (
        _certificate_builder(name, name, key, _now() + timedelta(AUTHORITY_DAYS))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
    )
    return Credential(key, certificate.sign(key, hashes.SHA384()))


def read_authority(key_file: Path, certificate_file: Path) -> Credential:
    """Return the authority in these files. Raise BadInput if it is unreadable or cannot sign."""
    try:
        key = serialization.load_pem_private_key(key_file.read_bytes(), password=None)
        certificate = x509.load_pem_x509_certificate(certificate_file.read_bytes())
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(
            f"Cannot read {key_file} and {certificate_file}. Put them back, or: {_NEW_AUTHORITY}"
        ) from error
    if not isinstance(key, ec.EllipticCurvePrivateKey) or (
        key.public_key() != certificate.public_key()
    ):
        raise BadInput(f"{key_file} is not the key of {certificate_file}. {_NEW_AUTHORITY}")
    if certificate.not_valid_after_utc < _now():
        raise BadInput(f"{certificate_file} has expired. {_NEW_AUTHORITY}")
    return Credential(key, certificate)


def new_server(authority: Credential, hosts: Sequence[str]) -> Credential:
    """Return a key and certificate for `hosts`, and for loopback, where the SuperLink listens."""
    names = [
        x509.IPAddress(address) if (address := as_ip(host)) else x509.DNSName(host)
        for host in dict.fromkeys([*hosts, "localhost", "127.0.0.1"])
    ]
    key, issuer = _new_key(), authority.certificate
    until = min(_now() + timedelta(SERVER_DAYS), issuer.not_valid_after_utc)
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    certificate = (
        _certificate_builder(_name("fu-flower server"), issuer.subject, key, until)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(signer, critical=False)
    )
    return Credential(key, certificate.sign(authority.key, hashes.SHA384()))


def new_site_key() -> str:
    """Return a node's private key in OpenSSH's format, which Flower requires."""
    return _private_text(_new_key(), PrivateFormat.OpenSSH)


def public_text(key: ec.EllipticCurvePrivateKey) -> str:
    """Return a node's public key in that format."""
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _certificate_builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, until: datetime
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_now() - timedelta(days=1))  # A site's clock may be behind.
        .not_valid_after(until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _private_text(key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> str:
    return key.private_bytes(Encoding.PEM, form, serialization.NoEncryption()).decode()


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _now() -> datetime:
    return datetime.now(UTC)
