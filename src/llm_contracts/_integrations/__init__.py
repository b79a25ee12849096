"""Support for third-party packages. Each import below registers one `Integration`.

To remove an integration, delete its module and its import. No other module imports it.
"""

from .icontract import IcontractIntegration as IcontractIntegration
from .langchain import LangChainIntegration as LangChainIntegration
from .opentelemetry import OpenTelemetryIntegration as OpenTelemetryIntegration
from .pydantic_ai import PydanticAIIntegration as PydanticAIIntegration
