"""What users have asked of the trigger: its part of the plan."""

import msgspec


class TriggerOrder(msgspec.Struct, frozen=True, kw_only=True):
    changed_by: str = ""

    @property
    def window_s(self) -> float:
        """The span that rings must hold for this trigger; 0 with none set."""
        return 0.0
