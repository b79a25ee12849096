"""Placeholders for missing credentials, since SDKs cannot construct a client without them.

A placeholder is in the environment only while an SDK's constructor runs, or during a covered test. At import
time it would satisfy a `skipif` condition, and prevent `load_dotenv()` from setting the real key. The
interceptor blocks every outgoing request that contains it.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Protocol

from ..protocol import PLACEHOLDER_KEY
from .import_hooks import ImportHooks

# Maps each API key variable to the variables that give its SDK an alternative credential.
_ALTERNATIVES_BY_KEY = {
    "OPENAI_API_KEY": (),
    "AZURE_OPENAI_API_KEY": ("AZURE_OPENAI_AD_TOKEN",),
    "ANTHROPIC_API_KEY": ("ANTHROPIC_AUTH_TOKEN",),
    "GEMINI_API_KEY": ("GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"),
    "CO_API_KEY": (),
    "GROQ_API_KEY": (),
    "MISTRAL_API_KEY": (),
}
# The classes and functions that read a key from the environment.
_CONSTRUCTORS_BY_MODULE = {
    "openai": ("OpenAI", "AsyncOpenAI", "AzureOpenAI", "AsyncAzureOpenAI"),
    "anthropic": ("Anthropic", "AsyncAnthropic"),
    "google.genai": ("Client",),
    "groq": ("Groq", "AsyncGroq"),
    "cohere": ("Client", "AsyncClient", "ClientV2", "AsyncClientV2"),
    "instructor": ("from_provider",),
    "langchain_core.language_models.base": ("BaseLanguageModel",),
    "langchain_openai": ("OpenAIEmbeddings", "AzureOpenAIEmbeddings"),
    **{
        f"pydantic_ai.providers.{name.lower()}": (f"{name}Provider",)
        for name in ("OpenAI", "Azure", "Anthropic", "Google", "Cohere", "Groq", "Mistral")
    },
}
_WRAPPED_ATTRIBUTE = "_llm_contracts_placeholder"
_environment_lock = threading.RLock()


class Replayer(Protocol):
    def can_use_placeholder_key(self) -> bool: ...

    def will_replay(self) -> bool: ...


type ReplayerGetter = Callable[[], Replayer | None]


def install_wrappers(get_replayer: ReplayerGetter) -> Callable[[], None]:
    """Wrap SDK constructors as they are imported, and return a function that removes the import hooks.

    Wrappers that are already installed remain, and have no effect outside a pytest run.
    """
    actions: dict[str, Callable[[ModuleType], None]] = dict.fromkeys(
        _CONSTRUCTORS_BY_MODULE, functools.partial(_wrap_constructors, get_replayer)
    )
    actions["botocore.session"] = lambda module: _defer_aws_credential_lookup(get_replayer)
    actions["anthropic._cloud_clients.aws._auth"] = functools.partial(_wrap_anthropic_session, get_replayer)
    hooks = ImportHooks(actions)
    hooks.start()
    return hooks.stop


def find_missing_keys(names: Iterable[str] = _ALTERNATIVES_BY_KEY) -> list[str]:
    return [
        name
        for name in names
        if not any(map(os.environ.get, (name, *_ALTERNATIVES_BY_KEY[name])))
        and (not name.startswith("AZURE") or "AZURE_OPENAI_ENDPOINT" in os.environ)
    ]


def add_placeholders(names: Iterable[str]) -> Callable[[], None]:
    """Set each of `names` to the placeholder. Return a function that restores those still set to it."""
    previous = {name: os.environ.get(name) for name in names}
    os.environ.update(dict.fromkeys(previous, PLACEHOLDER_KEY))

    def restore() -> None:
        for name, value in previous.items():
            if os.environ.get(name) == PLACEHOLDER_KEY:
                del os.environ[name]
                if value is not None:
                    os.environ[name] = value

    return restore


def _wrap_constructors(get_replayer: ReplayerGetter, module: ModuleType) -> None:
    for name in _CONSTRUCTORS_BY_MODULE[module.__name__]:
        constructor = getattr(module, name, None)
        owner, attribute = (constructor, "__init__") if isinstance(constructor, type) else (module, name)
        if constructor and not hasattr(getattr(owner, attribute), _WRAPPED_ATTRIBUTE):
            setattr(owner, attribute, _wrap_with_placeholders(getattr(owner, attribute), get_replayer))


def _wrap_with_placeholders(function: Callable[..., Any], get_replayer: ReplayerGetter) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        replayer = get_replayer()
        if replayer is None or not replayer.can_use_placeholder_key():
            return function(*args, **kwargs)
        with _environment_lock:
            restore = add_placeholders(find_missing_keys())
            try:
                return function(*args, **kwargs)
            finally:
                restore()

    setattr(wrapper, _WRAPPED_ATTRIBUTE, True)
    return wrapper


def _wrap_anthropic_session(get_replayer: ReplayerGetter, module: Any) -> None:
    """Pass placeholders to the separate boto3 session with which Anthropic's Bedrock client signs."""
    get_session: Any = getattr(module, "_get_session", None)
    if get_session is None or hasattr(get_session, _WRAPPED_ATTRIBUTE):
        return

    def wrapper(**kwargs: object) -> object:
        replayer = get_replayer()
        if replayer and not kwargs.get("aws_access_key") and replayer.will_replay():
            kwargs |= {"aws_access_key": PLACEHOLDER_KEY, "aws_secret_key": PLACEHOLDER_KEY, "profile": None}
        return get_session(**kwargs)

    setattr(wrapper, _WRAPPED_ATTRIBUTE, True)
    module._get_session = wrapper


def _defer_aws_credential_lookup(get_replayer: ReplayerGetter) -> None:
    """Defer boto3's credential lookup, which runs at client creation and may use the network."""
    from botocore.credentials import Credentials
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    create_client, get_credentials = Session.create_client, Session.get_credentials
    placeholder = Credentials(PLACEHOLDER_KEY, PLACEHOLDER_KEY)

    def will_replay() -> bool:
        replayer = get_replayer()
        return replayer is not None and replayer.will_replay()

    class DeferredCredentials(Credentials):  # type: ignore[misc]
        """Credentials resolved per request, since one client may serve both replayed and live tests."""

        def __init__(self, session: Any) -> None:
            super().__init__(PLACEHOLDER_KEY, PLACEHOLDER_KEY)
            self._session = session

        def get_frozen_credentials(self) -> Any:
            credentials = placeholder if will_replay() else get_credentials(self._session)
            if credentials is None:
                raise NoCredentialsError
            return credentials.get_frozen_credentials()

    @functools.wraps(create_client)
    def wrapper(session: Any, service_name: str, *args: Any, **kwargs: Any) -> Any:
        if service_name != "bedrock-runtime" or args or kwargs.get("aws_access_key_id") or not get_replayer():
            return create_client(session, service_name, *args, **kwargs)
        keys = dict.fromkeys(("aws_access_key_id", "aws_secret_access_key"), PLACEHOLDER_KEY)
        client = create_client(session, service_name, **(kwargs | keys))
        client._request_signer._credentials = DeferredCredentials(session)
        return client

    if not hasattr(create_client, _WRAPPED_ATTRIBUTE):
        setattr(wrapper, _WRAPPED_ATTRIBUTE, True)
        Session.create_client = wrapper
