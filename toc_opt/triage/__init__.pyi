from .api import example as example, fit as fit, report as report
from .held_out import HeldOut as HeldOut
from .rule import Rule as Rule, load as load
from .stream import Stream as Stream
