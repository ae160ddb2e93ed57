"""An entry on disk: an in-toto Statement in a DSSE envelope, signed with Ed25519. Signed bytes are never rewritten."""

import hashlib
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from securesystemslib import dsse
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import CryptoSigner, Signature, SSlibKey

from moot_schemas.entries import LOG_FORMAT, Entry
from moot_schemas.errors import Refused

MAX_FILE = 2**27
PAYLOAD_TYPE = "application/vnd.in-toto+json"


def sha256(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def read_file(path: Path) -> bytes:
    """A board may come from anyone, so its files are not trusted to be files, or small."""
    try:
        info = path.stat()
    except FileNotFoundError:
        raise Refused(f"{path} is missing. Get a whole copy of the board.") from None
    if info.st_size > MAX_FILE or not stat.S_ISREG(info.st_mode):
        raise Refused(f"{path} is not a file of up to {MAX_FILE // 2**20} MiB.")
    with open(path, "rb", buffering=0) as file:
        return file.read()


class Key:
    """An operator's public key. Its `id` is the digest of its PEM file."""

    def __init__(self, key: Ed25519PublicKey) -> None:
        self.pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        self.id = sha256(self.pem)
        self.checker = SSlibKey.from_crypto(key, self.id)

    @classmethod
    def read(cls, path: Path) -> Key:
        try:
            if isinstance(key := load_pem_public_key(read_file(path)), Ed25519PublicKey):
                return cls(key)
        except ValueError, UnsupportedAlgorithm:
            pass
        raise Refused(f"{path} is not an Ed25519 public key in PEM, like a board's key.pem.")


class _Signature(msgspec.Struct):
    keyid: str
    sig: bytes


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: Literal["application/vnd.in-toto+json"]
    signatures: tuple[_Signature]


class _Statement[T](msgspec.Struct, rename="camel", kw_only=True):
    kind: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(name="_type")
    subject: list[dict[str, Any]]
    predicate_type: Literal["urn:moot:log-entry"]
    predicate: T


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_document = msgspec.json.Decoder(_Statement[dict[str, Any]]).decode
_decode_entry = msgspec.json.Decoder(_Statement[Entry]).decode


@dataclass(frozen=True)
class Sealed:
    """`digest` is of the payload. The next entry names it."""

    path: Path
    content: bytes
    envelope: _Envelope
    digest: str

    @classmethod
    def read(cls, path: Path) -> Sealed:
        try:
            envelope = _decode_envelope(content := read_file(path))
        except (ValueError, RecursionError) as error:
            raise Refused(f"{path} is damaged: it is no signed envelope ({error}).") from None
        return cls(path, content, envelope, sha256(envelope.payload))

    def entry(self) -> Entry:
        """Decode the payload. One of an earlier version is migrated in memory, since signed bytes never change."""
        with suppress(ValueError, RecursionError):
            entry = _decode_entry(self.envelope.payload).predicate
            if entry.version == LOG_FORMAT.version:
                return entry
        try:
            document = _decode_document(self.envelope.payload).predicate
            LOG_FORMAT.migrate(document, document.get("version"), self.path)
            return msgspec.convert(document, Entry)
        except (ValueError, RecursionError) as error:
            raise Refused(f"{self.path} is damaged: {error}.") from None

    def check(self, key: Key) -> None:
        [signature] = self.envelope.signatures
        if signature.keyid != key.id:
            raise Refused(f"{self.path} is not signed with this board's key. It, or key.pem, is from another board.")
        signatures = {key.id: Signature(key.id, signature.sig.hex())}
        try:
            dsse.Envelope(self.envelope.payload, PAYLOAD_TYPE, signatures).verify([key.checker], 1)
        except VerificationError:
            raise Refused(f"{self.path} is damaged: its signature does not fit its content.") from None
        if msgspec.json.encode(self.envelope) != self.content:
            raise Refused(f"{self.path} is damaged: its envelope has been written anew.")


class Signer:
    def __init__(self, seed: bytes) -> None:
        private = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = Key(private.public_key())
        self._signer = CryptoSigner(private, self.key.checker)

    def seal(self, path: Path, entry: Entry, subjects: dict[str, str]) -> Sealed:
        """`subjects` has the digest of each thing that the entry is about, by name."""
        statement = _Statement(
            kind="https://in-toto.io/Statement/v1",
            subject=[{"name": name, "digest": dict([each.split(":")])} for name, each in subjects.items()],
            predicate_type="urn:moot:log-entry",
            predicate={name: value for name, value in vars(entry).items() if value not in (None, {})},
        )
        payload = msgspec.json.encode(statement)
        signature = dsse.Envelope(payload, PAYLOAD_TYPE, {}).sign(self._signer)
        signatures = (_Signature(signature.keyid, bytes.fromhex(signature.signature)),)
        envelope = _Envelope(payload, "application/vnd.in-toto+json", signatures)
        return Sealed(path, msgspec.json.encode(envelope), envelope, sha256(payload))
