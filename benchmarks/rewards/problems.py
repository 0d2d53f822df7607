"""Model-written material for rewards whose authors' data sets are not in their packages."""

from dataclasses import dataclass
from random import Random
from typing import Any

PROBLEMS = 100
PEOPLE = ("Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana", "Ivo", "Jun", "Kofi", "Lena")
CITIES = ("Lisbon", "Oslo", "Nairobi", "Lima", "Hanoi", "Quebec", "Perth", "Tunis", "Krakow", "Osaka")
GOODS = ("lamp", "kettle", "chair", "blanket", "radio", "mirror", "basket", "clock", "ladder", "vase")

_ARGUMENTS: dict[str, Any] = {
    "city": CITIES,
    "person": PEOPLE,
    "item": GOODS,
    "unit": ("celsius", "fahrenheit"),
    "currency": ("EUR", "JPY", "CAD", "KES"),
    "date": [f"2025-{month:02}-{day}" for month in range(1, 13) for day in (11, 19, 26)],
    "count": range(2, 10),
    "amount": range(20, 900),
}
_TOOLS = {  # what each does, and a request for it
    "get_forecast": ("Gets a weather forecast.", "What is the weather in {city} for the next {count} days, in {unit}?"),
    "book_hotel": ("Books a hotel room.", "Book a room in {city} for {person}, for {count} nights from {date}."),
    "convert_dollars": ("Converts US dollars.", "How much is {amount} dollars in {currency}?"),
    "place_order": ("Orders goods from the shop.", "Order the {item}, {count} of them, and ship to {city}."),
    "send_money": ("Makes a bank transfer.", "Send {amount} {currency} to {person}."),
    "add_meeting": ("Adds a meeting to the calendar.", "Put a meeting with {person} in my calendar on {date}."),
    "check_stock": ("Looks up a store's stock.", "Does the {city} store have the {item} in stock?"),
    "find_flights": ("Searches for flights.", "Find flights to {city} on {date} for {count} passengers."),
}
TOOLS_OFFERED = 3


@dataclass(frozen=True)
class ToolRequest:
    request: str
    tools: list[dict[str, Any]]  # as JSON schemas
    name: str
    arguments: dict[str, Any]


def tool_requests(seed: int) -> list[ToolRequest]:
    random, requests = Random(seed), []
    for _ in range(PROBLEMS):
        offered = random.sample(list(_TOOLS), TOOLS_OFFERED)
        name = random.choice(offered)
        arguments = {key: random.choice(_ARGUMENTS[key]) for key in _parameters(name)}
        requests.append(ToolRequest(_TOOLS[name][1].format(**arguments), list(map(_schema, offered)), name, arguments))
    return requests


def _parameters(tool: str) -> list[str]:
    return [key for key in _ARGUMENTS if f"{{{key}}}" in _TOOLS[tool][1]]


def _schema(tool: str) -> dict[str, Any]:
    properties = {
        key: {"type": "integer" if isinstance(_ARGUMENTS[key], range) else "string", "description": f"The {key}."}
        for key in _parameters(tool)
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": tool, "description": _TOOLS[tool][0], "parameters": parameters}
