from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from apps.sealing.values import seal, unseal

T = TypeVar("T")


class Sealed(Generic[T]):
    """The plain view of the model's binary column `sealed_<name>`, under the key `instance.key_id`.

    Bytes are sealed as they are, and other types as JSON. An empty column reads as `empty`.
    """

    def __init__(self, kind: Any, *, empty: T | None = None) -> None:
        self._adapter: TypeAdapter[T] | None = None if kind is bytes else TypeAdapter(kind)
        self._empty = empty

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._column = f"sealed_{name}"
        self._memo = f"_unsealed_{name}"  # where an instance remembers its value until the column changes

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        sealed = getattr(instance, self._column)
        if not sealed:
            return self._empty  # type: ignore[return-value]
        memo = instance.__dict__.get(self._memo)
        if memo is not None:
            remembered_sealed, remembered_value = memo
            if remembered_sealed is sealed:
                return remembered_value
        plain = unseal(bytes(sealed), key_id=instance.key_id, place=self._place(instance))
        value: Any = self._adapter.validate_json(plain) if self._adapter else plain
        instance.__dict__[self._memo] = (sealed, value)
        return value

    def __set__(self, instance: Any, value: T) -> None:
        plain: Any = self._adapter.dump_json(value) if self._adapter else value
        sealed = seal(plain, key_id=instance.key_id, place=self._place(instance))
        setattr(instance, self._column, sealed)
        instance.__dict__[self._memo] = (sealed, value)

    def _place(self, instance: Any) -> str:
        return f"{instance._meta.db_table}/{instance.pk}/{self._name}"
