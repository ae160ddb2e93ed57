"""Any provider that LiteLLM knows, such as Bedrock or Vertex AI. LiteLLM takes and returns chat completions."""

import asyncio
import os
from types import ModuleType

import msgspec

from moot_harness.bench.models import Model
from moot_harness.models.dialects import Body, Dialect
from moot_harness.models.errors import ErrorReply
from moot_harness.models.openai import OpenAI
from moot_harness.models.provider import Transient
from moot_schemas.errors import HarnessFault

# Without these, LiteLLM downloads tables and tokenizers. Its library sends no telemetry.
_OFFLINE_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it reads a .env file.
}


class LiteLLM(OpenAI):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._library: ModuleType | None = None

    async def post(self, dialect: Dialect, body: Body) -> bytes:
        # The import takes seconds, during which the service must keep answering.
        self._library = self._library or await asyncio.to_thread(_import_litellm)
        timeout_seconds = self.model.get_timeout(dialect.cap_of(body))
        connection = {"api_base": self.model.base_url, "api_key": self._key or None, "timeout": timeout_seconds}
        try:
            async with asyncio.timeout(timeout_seconds):
                reply = await self._library.acompletion(
                    **msgspec.to_builtins(body), **connection, max_retries=0, drop_params=False
                )
        except TimeoutError:
            raise Transient("it did not answer in time") from None
        except Exception as error:  # LiteLLM's exceptions have no common base class, but each has a status.
            document = msgspec.json.encode({"error": {"message": str(error), "code": getattr(error, "code", None)}})
            headers = getattr(error, "litellm_response_headers", None)
            raise ErrorReply(getattr(error, "status_code", 500), self._without_key(document), headers) from None
        return self._without_key(reply.model_dump_json(warnings=False).encode())


def _import_litellm() -> ModuleType:
    for name, value in _OFFLINE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        import litellm
    except ImportError as error:
        raise HarnessFault(f"It needs {error.name}. In Moot's directory, run: pip install '.[litellm]'") from None
    litellm.suppress_debug_info = True  # It would print to standard output.
    library: ModuleType = litellm
    return library
