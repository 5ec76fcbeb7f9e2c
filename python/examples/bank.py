"""Stands in for a payment provider. Each refund is a line in a file, to be counted."""

from pathlib import Path


class Bank:
    def __init__(self, folder: Path) -> None:
        self._ledger = folder / "refunds.txt"
        self._ledger.touch()

    def refund(self, request_id: str, order_id: str, cents: int) -> dict[str, str | int]:
        with self._ledger.open("a") as ledger:
            ledger.write(f"{request_id} {order_id} {cents}\n")
        return {"order_id": order_id, "cents": cents}

    def refunds(self) -> list[str]:
        return self._ledger.read_text().splitlines()
