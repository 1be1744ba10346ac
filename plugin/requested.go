package plugin

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/usertext"
	"weave-cni/ipam"
)

const maxPodNameLength = 320

// requested holds the addresses and MAC that a runtime requests for a container, and the pod's identity.
// They can come from args.cni, runtimeConfig or CNI_ARGS.
type requested struct {
	addrs    []netip.Addr
	sources  []string     // the key or variable that requested each address
	fixed    []netip.Addr // those of addrs that are the Pod's on any node
	mac      net.HardwareAddr
	gateways string // GATEWAY in CNI_ARGS, which whereabouts and static read
	pod      string
	podUID   string
}

// parseRequested reads the MAC only if setsMAC: for weave-ipam it belongs to the calling plugin, whose link may not be Ethernet.
// Neither is that link the one to which the cluster routes fixed addresses.
func parseRequested(doc object, cniArgs string, setsMAC bool) (requested, error) {
	args, err := parseArgs(cniArgs)
	if err != nil {
		return requested{}, err
	}
	req := requested{gateways: args["GATEWAY"]}
	if name := args["K8S_POD_NAME"]; name != "" {
		req.pod = usertext.Printable(strings.TrimPrefix(args["K8S_POD_NAMESPACE"]+"/"+name, "/"), maxPodNameLength)
		req.podUID = usertext.Printable(args["K8S_POD_UID"], maxPodNameLength)
	}
	fromArgs, fromRuntime := doc.get("args").object().get("cni").object(), doc.get("runtimeConfig").object()
	req.read(fromArgs, setsMAC)
	req.read(fromRuntime, setsMAC)
	if doc.err() != nil {
		return req, doc.err()
	}
	if setsMAC {
		if err := req.readFixed(fromRuntime.get(annotationsCapability)); err != nil {
			return req, err
		}
	}
	// CNI_ARGS is the oldest convention, and counts only if the other two request nothing.
	if len(req.addrs) == 0 && args["IP"] != "" {
		for text := range strings.SplitSeq(args["IP"], ",") {
			if !req.addAddr(text, "IP in CNI_ARGS") || len(req.addrs) > ipam.MaxRanges {
				return req, badVariable("CNI_ARGS: IP=%.100q must be up to %d IP addresses, separated by commas",
					args["IP"], ipam.MaxRanges)
			}
		}
	}
	if setsMAC && req.mac == nil && args["MAC"] != "" && !req.setMAC(args["MAC"]) {
		return req, badVariable("CNI_ARGS: MAC=%.100q %s", args["MAC"], validMACMessage)
	}
	return req, nil
}

func (req *requested) read(o object, setsMAC bool) {
	for _, item := range o.get("ips").list(ipam.MaxRanges) {
		if !req.addAddr(item.text(), item.key) {
			item.invalid("must be an IP address, like 10.32.0.5 or 10.32.0.5/12")
		}
	}
	if mac := o.get("mac"); setsMAC && mac.text() != "" && !req.setMAC(mac.text()) {
		mac.invalid(validMACMessage)
	}
}

// addAddr ignores a prefix length: the range has its own.
func (req *requested) addAddr(text, source string) bool {
	text = strings.TrimSpace(text)
	addr, _ := netip.ParseAddr(text)
	if prefix, err := netip.ParsePrefix(text); err == nil {
		addr = prefix.Addr()
	}
	if !addr.IsValid() || addr.Zone() != "" {
		return false
	}
	addr = addr.Unmap()
	if !slices.Contains(req.addrs, addr) {
		req.addrs, req.sources = append(req.addrs, addr), append(req.sources, source)
	}
	return true
}

// checkGateways fails if a requested gateway is not one that the pools have anyway.
func (req *requested) checkGateways(pools []ipam.Pool) error {
	for text := range strings.FieldsFuncSeq(req.gateways, func(r rune) bool { return r == ',' || r == ' ' }) {
		addr, _ := netip.ParseAddr(text)
		if !slices.ContainsFunc(slices.Concat(pools...), func(r ipam.Range) bool { return r.Gateway == addr }) {
			return badVariable("CNI_ARGS: GATEWAY=%.100q is not the range's gateway; set ipam.gateway instead", req.gateways)
		}
	}
	return nil
}

const validMACMessage = "must be a unicast Ethernet address, like 02:42:0a:20:00:05"

func (req *requested) setMAC(text string) bool {
	const multicast = 0x01
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 || mac[0]&multicast != 0 || [6]byte(mac) == [6]byte{} {
		return false
	}
	req.mac = mac
	return true
}

// parseArgs accepts what runtimes send and the library rejects: unknown keys,
// values with "=" in them, and a trailing ";".
func parseArgs(text string) (map[string]string, error) {
	args := map[string]string{}
	for pair := range strings.SplitSeq(text, ";") {
		key, value, ok := strings.Cut(pair, "=")
		if ok {
			args[strings.ToUpper(strings.TrimSpace(key))] = strings.TrimSpace(value)
		} else if strings.TrimSpace(pair) != "" {
			return nil, badVariable("CNI_ARGS: %.100q must be KEY=VALUE", pair)
		}
	}
	return args, nil
}
