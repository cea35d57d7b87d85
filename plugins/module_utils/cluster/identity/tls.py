"""The hub's TLS key, which all servers share. The pin is of the key, so it outlives any certificate."""

from __future__ import annotations

import base64
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ...base.errors import FleetError
from ...kube.paths import collection
from ...nodes.access.credentials import pin_of
from ...nodes.names import NAMESPACE, TLS_SECRET
from ..policy import Object
from ..store import Store

SECRETS = collection("v1", "Secret", NAMESPACE)
LEAF_LIFE = timedelta(days=90)
_CA_LIFE = timedelta(days=30 * 365)
_FILES = {"key": "tls.key", "certificate": "tls.crt", "ca_key": "ca.key", "ca_certificate": "ca.crt"}
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    """In PEM: the key, and either a given `certificate` or the hub's own CA."""

    key: str = field(repr=False)
    certificate: str = ""
    ca_key: str = field(default="", repr=False)
    ca_certificate: str = ""

    @property
    def pin(self) -> str:
        return _pin(_load(self.key).public_key())

    @property
    def ends(self) -> datetime:
        return x509.load_pem_x509_certificate((self.certificate or self.ca_certificate).encode()).not_valid_after_utc

    def chain(self, addresses: Sequence[str]) -> str:
        """The given certificate, or a fresh one for these addresses from the hub's own CA."""
        if self.certificate:
            return self.certificate
        ca, signer = x509.load_pem_x509_certificate(self.ca_certificate.encode()), _load(self.ca_key)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        hosts = dict.fromkeys(address.rpartition(":")[0].strip("[]") for address in addresses)
        leaf = (
            _draft("gpufleet hub", _load(self.key).public_key(), LEAF_LIFE)
            .issuer_name(ca.subject)
            .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        )
        return leaf.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode() + self.ca_certificate

    def to_object(self) -> Object:
        data = {file: base64.b64encode(getattr(self, name).encode()).decode() for name, file in _FILES.items()}
        metadata = {"name": TLS_SECRET, "namespace": NAMESPACE}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def read(store: Store) -> Identity | None:
    return of_secret(store.api.get(SECRETS, TLS_SECRET) or {})


def of_secret(secret: Object) -> Identity | None:
    data = secret.get("data", {})
    files = {name: base64.b64decode(data.get(file) or "").decode() for name, file in _FILES.items()}
    return Identity(**files) if files["key"] else None


def own(key: str = "") -> Identity:
    """A new CA, for this key or a new one."""
    signer = ec.generate_private_key(ec.SECP256R1())
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates and lists
    ca = (
        _draft("gpufleet hub CA", signer.public_key(), _CA_LIFE)
        .issuer_name(_name("gpufleet hub CA"))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
    )
    key = key or _dump(ec.generate_private_key(ec.SECP256R1()))
    return Identity(key, ca_key=_dump(signer), ca_certificate=ca.public_bytes(_PEM).decode())


def given(certificate: str, key: str) -> Identity:
    try:
        chain = x509.load_pem_x509_certificates(certificate.lstrip("\ufeff").encode())
    except ValueError:
        raise FleetError("hub_tls_certificate holds no certificate. Give its PEM text, not a file's name.") from None
    try:
        private = _load(key.lstrip("\ufeff"))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise FleetError("hub_tls_key holds no private key. Give its PEM text, without a passphrase.") from None
    if _pin(chain[0].public_key()) != _pin(private.public_key()):
        raise FleetError("hub_tls_key does not fit hub_tls_certificate. Put the hub's own certificate first there.")
    return Identity(_dump(private), "".join(each.public_bytes(_PEM).decode() for each in chain))


def _draft(name: str, key: PublicKeyTypes, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(
            subject_name=_name(name),
            public_key=key,  # type: ignore[arg-type]
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + life)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pin(key: PublicKeyTypes) -> str:
    return pin_of(key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo))


def _load(key: str) -> PrivateKeyTypes:
    return serialization.load_pem_private_key(key.encode(), None)


def _dump(key: PrivateKeyTypes) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
