package reduce

import (
	"cmp"
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
	"weave-cni/internal/usertext"
)

const (
	annotationVersion = 1
	// maxAnnotationSize is more than an agent writes with all the blocks or detours that it may have.
	maxAnnotationSize = 64 << 10
)

// A header starts each annotation that is JSON.
type header struct {
	Version int `json:"version"`
}

func (h header) isKnown() bool { return h.Version == annotationVersion }

type storedHolding struct {
	header
	cluster.Holding
}

type storedEncryption struct {
	header
	*cluster.Encryption
}

type storedPeers[T any] struct {
	header
	Peers T `json:"peers"`
}

type storedAddresses struct {
	header
	Old   []netip.Addr           `json:"old,omitempty"`
	Fixed []cluster.FixedAddress `json:"fixed,omitempty"`
}

type storedPods struct {
	header
	cluster.PodSummary
}

type storedRangeChanges struct {
	header
	Changes []cluster.RangeChange `json:"changes"`
}

type storedMove struct {
	header
	api.Move
}

// parseAnnotations leaves zero what is missing, or is not understood.
func parseAnnotations(annotations map[string]string) (p cluster.Published) {
	for text := range strings.SplitSeq(annotations[api.GatewaysAnnotation], ",") {
		p.Gateways = AppendAddr(p.Gateways, text)
	}
	p.MTU, _ = strconv.Atoi(annotations[api.MTUAnnotation])
	p.ProbePort, p.Port = parsePort(annotations[api.ProbeAnnotation]), parsePort(annotations[api.PortAnnotation])
	if mac, _ := net.ParseMAC(annotations[api.DirectAnnotation]); len(mac) == len(p.DirectMAC) {
		p.DirectMAC = cluster.MAC(mac)
	}
	p.Holding = parseJSON[storedHolding](annotations[api.BlocksAnnotation]).Holding
	p.Encryption = parseJSON[storedEncryption](annotations[api.EncryptionAnnotation]).Encryption
	p.Testimony = parseJSON[storedPeers[cluster.Testimony]](annotations[api.UnansweredAnnotation]).Peers
	p.Detours = parseJSON[storedPeers[[]string]](annotations[api.DetoursAnnotation]).Peers
	slices.Sort(p.Detours)
	addresses := parseJSON[storedAddresses](annotations[api.AddressesAnnotation])
	p.OldAddrs, p.Fixed = addresses.Old, addresses.Fixed
	if pods := parseJSON[storedPods](annotations[api.PodsAnnotation]); pods.isKnown() {
		p.Pods = &pods.PodSummary
	}
	p.RangeChanges = slices.DeleteFunc(parseJSON[storedRangeChanges](annotations[api.RangesAnnotation]).Changes,
		func(c cluster.RangeChange) bool { return !c.IsValid() })
	p.Move = parseJSON[storedMove](annotations[api.MoveAnnotation]).Move
	return p
}

func parsePort(text string) uint16 {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

func parseJSON[T interface{ isKnown() bool }](text string) (zero T) {
	var stored T
	if text == "" || len(text) > maxAnnotationSize || json.Unmarshal([]byte(text), &stored) != nil || !stored.isKnown() {
		return zero
	}
	return stored
}

// AnnotationsOf returns them for a patch, in which nil removes one.
func AnnotationsOf(p cluster.Published) map[string]*string {
	version := header{annotationVersion}
	isMember := p.Move.State != api.MoveUndone
	return map[string]*string{
		api.GatewaysAnnotation:   onlyIf(isMember, usertext.Join(p.Gateways, ",")),
		api.MTUAnnotation:        onlyIf(isMember, strconv.Itoa(p.MTU)),
		api.ProbeAnnotation:      onlyIf(isMember, strconv.Itoa(int(p.ProbePort))),
		api.AddressesAnnotation:  onlyIf(len(p.OldAddrs)+len(p.Fixed) > 0, toJSON(storedAddresses{version, p.OldAddrs, p.Fixed})),
		api.PodsAnnotation:       onlyIf(p.Pods != nil, toJSON(storedPods{version, *cmp.Or(p.Pods, &cluster.PodSummary{})})),
		api.RangesAnnotation:     onlyIf(len(p.RangeChanges) > 0, toJSON(storedRangeChanges{version, p.RangeChanges})),
		api.MoveAnnotation:       onlyIf(p.Move.State != "", toJSON(storedMove{version, p.Move})),
		api.PortAnnotation:       onlyIf(p.Port != 0, strconv.Itoa(int(p.Port))),
		api.DirectAnnotation:     onlyIf(p.DirectMAC != cluster.MAC{}, net.HardwareAddr(p.DirectMAC[:]).String()),
		api.BlocksAnnotation:     onlyIf(p.Holding.Serial != 0, toJSON(storedHolding{version, p.Holding})),
		api.EncryptionAnnotation: onlyIf(p.Encryption != nil, toJSON(storedEncryption{version, p.Encryption})),
		api.UnansweredAnnotation: onlyIf(len(p.Testimony) > 0, toJSON(storedPeers[cluster.Testimony]{version, p.Testimony})),
		api.DetoursAnnotation:    onlyIf(len(p.Detours) > 0, toJSON(storedPeers[[]string]{version, p.Detours})),
	}
}

func onlyIf(wanted bool, text string) *string {
	if !wanted {
		return nil
	}
	return &text
}

func toJSON(value any) string {
	text, _ := json.Marshal(value) // strings, numbers, keys and prefixes always encode
	return string(text)
}
