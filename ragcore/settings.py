"""Settings, from arguments, then the environment, then a settings file."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import AliasChoices, ConfigDict, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from ragcore.budget.limits import MAX_TOKENS, Budget
from ragcore.budget.policy import Policy
from ragcore.errors import InvalidInputError

Provider = Literal["local", "gemini", "openai"]

_KEY_VARIABLES = {"local": (), "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "openai": ("OPENAI_API_KEY",)}
_PACKAGE = Path(__file__).parent
# app.py, pages/, data/ and the theme: inside an installed wheel, or beside the package in a checkout.
BUNDLE = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parent


def _environment_key(provider: Provider) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in _KEY_VARIABLES[provider])), None)


def uses_vertex() -> bool:
    """Whether Gemini's SDK has been told to go through Vertex AI, which needs no key."""
    chosen = os.environ.get("GOOGLE_GENAI_USE_ENTERPRISE") or os.environ.get("GOOGLE_GENAI_USE_VERTEXAI", "")
    return chosen.lower() in ("true", "1")


@dataclass(frozen=True, kw_only=True)
class ProxySettings(Policy):
    """The `[proxy]` table of a settings file."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    # Without one, requests are only recorded.
    budget: Annotated[int, Field(ge=1, le=MAX_TOKENS)] | None = None
    recall: bool = True


class Settings(BaseSettings):
    """Everything that can be configured; a field `x` is read from `RAGCORE_X`."""

    model_config = SettingsConfigDict(env_prefix="RAGCORE_", env_ignore_empty=True, frozen=True, populate_by_name=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("ragcore"))
    # None means the user's own documents, or the demo handbook until there are some.
    collection: str | None = None
    budget: Budget = Budget()
    # "auto" is the default vocabulary, or a multilingual one for a collection in another language.
    tokenizer: str = "auto"

    provider: Provider = Field(
        default_factory=lambda: "gemini" if _environment_key("gemini") or uses_vertex() else "local"
    )
    model: str | None = None
    base_url: str | None = None
    api_key: SecretStr | None = Field(default=None, exclude=True)
    # The page turns this off for a typed server address, which must never receive the machine's keys.
    environment_keys: bool = Field(default=True, exclude=True)
    context_window: Annotated[int, Field(ge=1)] | None = None
    requests_per_minute: Annotated[int, Field(ge=1)] | None = None
    timeout_seconds: float = Field(default=120, gt=0)
    # Route, validate and remember locally, so that only the answer spends the provider's quota.
    one_call: bool = False
    # "auto" asks the model to route or validate only where local signals are in doubt.
    helper_calls: Literal["auto", "always"] = "auto"
    # A cheaper model of the same provider, for every call but the answer.
    helper_model: str | None = None

    embedder: Literal["e5", "minilm", "multilingual", "gemini"] = "e5"
    chroma_url: str | None = None
    chroma_token: SecretStr | None = Field(default=None, exclude=True)
    chroma_timeout_seconds: float = Field(default=30, gt=0)
    rerank: bool = True
    packing: Literal["sentences", "chunks"] = "sentences"

    recall: bool = True
    stable_prefix: bool = False
    summary: bool = False
    memory: bool = True
    tools: bool = True
    keep_tool_calls: int = Field(default=3, ge=1)
    persona: bool = Field(default=False, validation_alias=AliasChoices("SUPPORT_PERSONA", "RAGCORE_PERSONA"))
    few_shot_k: int = Field(default=3, ge=0, validation_alias=AliasChoices("FS_K", "RAGCORE_FEW_SHOT_K"))
    few_shot_min_similarity: float = Field(default=0.2, ge=-1, le=1)
    few_shot_tokens: int = Field(default=300, ge=0)
    validator: bool = True

    proxy: ProxySettings = ProxySettings()

    # "auto" (the app starts a local Phoenix), "off", or the address of a running collector.
    phoenix: str = Field(default="auto", pattern=r"^(auto|off|https?://.+)$")
    judge_model: str | None = None
    judge_concurrency: int = Field(default=4, ge=1)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # Pydantic's own message repeats the input, which may hold a key.
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()
            )
            raise InvalidInputError(
                f"Bad setting ({faults}). Correct the argument, environment variable or settings file."
            ) from None
        except SettingsError as error:  # only these two variables are read as JSON
            raise InvalidInputError(
                'Bad setting (RAGCORE_PROXY). Give JSON such as {"budget": 16000}.'
                if '"proxy"' in str(error)
                else 'Bad setting (RAGCORE_BUDGET). Give a number such as 1200, or JSON such as {"total": 1200}.'
            ) from None

    @classmethod
    def load(cls, path: str | Path, **overrides: Any) -> Self:
        """Read a TOML settings file, whose values win over the environment's."""
        return cls(**_read_file(Path(path)) | overrides)

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed; `api_key` does not follow to another provider."""
        if changes.get("provider", self.provider) != self.provider:
            changes.setdefault("api_key", None)
        return type(self)(**dict(self) | changes)

    def key(self, provider: Provider) -> str | None:
        """Return the key to send to a provider, if there is one."""
        if self.api_key and provider == self.provider:
            return self.api_key.get_secret_value()
        return _environment_key(provider) if self.environment_keys else None

    @field_validator("budget", mode="before")
    @classmethod
    def _total_alone(cls, value: object) -> object:
        return {"total": value} if isinstance(value, int | str) else value

    @field_validator("home")
    @classmethod
    def _absolute(cls, value: Path) -> Path:
        try:
            return value.expanduser().absolute()
        except RuntimeError:
            raise ValueError(f"there is no home folder {value.parts[0]}") from None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Add the file named by RAGCORE_SETTINGS, below the environment."""
        path = os.environ.get("RAGCORE_SETTINGS")
        return init_settings, env_settings, InitSettingsSource(cls, _read_file(Path(path)) if path else {})


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInputError(
            f"The settings file {path} cannot be read ({error}). Give a TOML file, as Budget Lab exports."
        ) from error


def make_home(home: Path) -> None:
    """Create the home directory if it is missing, readable by its owner alone."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
