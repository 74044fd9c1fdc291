"""Pictures of layouts, banks, threads and schedules: SVG in Jupyter, and tables in a terminal."""

from typing import TYPE_CHECKING

from ..lazy import on_demand

if TYPE_CHECKING:  # Drawing a layout should not wait for the compiler to load.
    from .banks import draw_banks
    from .layouts import draw_layout
    from .picture import Picture
    from .schedules import draw_schedule
    from .threads import draw_threads
else:
    __getattr__, __dir__ = on_demand(__name__)

__all__ = ["Picture", "draw_banks", "draw_layout", "draw_schedule", "draw_threads"]
