"""Wire formats. Each builds a request and parses a reply, and does no I/O."""

from aggregator.protocols.base import register_protocol
from aggregator.protocols.instances import Instances
from aggregator.protocols.open_inference import OpenInference

register_protocol("instances", Instances)
register_protocol("open-inference", OpenInference)
