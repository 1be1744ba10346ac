package kube

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A cut names the protobuf fields to drop from a message, by nil, and those to drop parts of.
type cut map[protowire.Number]cut

// podBulk is what the agent never reads of a Pod. Skipping it halves the time that a list of 150,000 takes.
var (
	containerBulk = cut{
		2: nil, 4: nil, 8: nil, 9: nil, 10: nil, 11: nil, 15: nil, 22: nil, // image, args, resources, mounts, probes, securityContext
	}
	podBulk = cut{
		1: {13: nil, 17: nil},                                              // metadata: ownerReferences, managedFields
		2: {1: nil, 2: containerBulk, 18: nil, 20: containerBulk, 22: nil}, // spec: volumes, containers, affinity, tolerations
		3: {2: nil, 8: nil, 10: nil},                                       // status: conditions, the containers' statuses
	}
)

// apply appends what is left of the message. It keeps what it cannot parse, for the decoder to refuse.
func (c cut) apply(to, message []byte) []byte {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return append(to, message...)
		}
		field := message[:size]
		message = message[size:]
		if inner, isCut := c[number]; !isCut || kind != protowire.BytesType {
			to = append(to, field...)
		} else if inner != nil {
			_, _, tagSize := protowire.ConsumeTag(field)
			value, _ := protowire.ConsumeBytes(field[tagSize:])
			start := len(to) + len(field) - len(value) // the new length takes no more room than the old
			rest := inner.apply(append(to, field[:len(field)-len(value)]...), value)
			to = protowire.AppendBytes(rest[:len(to)+tagSize], rest[start:])
		}
	}
	return to
}

// trimming is a serializer whose decoders cut podBulk from each Pod that a watch brings.
type trimming struct{ runtime.NegotiatedSerializer }

func (t trimming) DecoderToVersion(decoder runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return trimmingDecoder{t.NegotiatedSerializer.DecoderToVersion(decoder, version)}
}

type trimmingDecoder struct{ runtime.Decoder }

// podEnvelope starts the [runtime.Unknown] that has a Pod in its field 2.
const podEnvelope = protobufMagic + "\x0a\x09\x0a\x02v1\x12\x03Pod"

func (d trimmingDecoder) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (
	runtime.Object, *schema.GroupVersionKind, error,
) {
	if rest, isPod := bytes.CutPrefix(data, []byte(podEnvelope)); isPod {
		data = cut{2: podBulk}.apply(append(make([]byte, 0, 1536), podEnvelope...), rest)
	}
	return d.Decoder.Decode(data, kind, into)
}
