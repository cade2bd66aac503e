from .api import example as example, fit as fit, report as report
from .held_out import HeldOut as HeldOut
from .rule import Rule as Rule
from .rule_file import load as load
from .stream import Stream as Stream
