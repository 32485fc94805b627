"""Prints the spans in OTLP export requests, as OpenTelemetry's own definitions read them."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def values(attributes: Iterable[KeyValue]) -> dict[str, object]:
    return {pair.key: pair.value.ListFields()[0][1] for pair in attributes}


def main() -> None:
    # Messages that are put end to end read as one with all their spans.
    request = ExportTraceServiceRequest.FromString(Path(sys.argv[1]).read_bytes())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "it has fields that OTLP does not"
    spans = [
        {
            "resource": values(resource.resource.attributes),
            "name": span.name,
            "kind": Span.SpanKind.Name(span.kind),
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "state": span.trace_state,
            "start": span.start_time_unix_nano,
            "end": span.end_time_unix_nano,
            "status": Status.StatusCode.Name(span.status.code),
            "attributes": values(span.attributes),
        }
        for resource in request.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    print(json.dumps(spans))


main()
