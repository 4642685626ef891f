"""The URL of a tool's calls, such as `tool:Mailer.send?in=shop.mail`."""

from urllib.parse import quote

from msgspec import Struct

from .url import Address


class ToolName(Struct, frozen=True):
    name: str  # with its class, if it is a method
    module: str
    within: str = ""  # the function that it is defined in, if any

    @classmethod
    def at(cls, address: Address) -> "ToolName":
        module, _, within = dict(address.query).get("in", "").partition(":")
        return cls(address.path, module, within)

    @property
    def url(self) -> str:
        home = f"{self.module}:{self.within}" if self.within else self.module
        return f"tool:{quote(self.name, safe='')}?in={quote(home, safe=':')}"

    @property
    def dotted(self) -> str:
        return f"{self.module}.{self.name}"
