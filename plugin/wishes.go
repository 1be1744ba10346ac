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

// wishes is what a runtime asks for one container, by any of the three conventions.
type wishes struct {
	addrs   []netip.Addr
	sources []string // where each address was asked for
	mac     net.HardwareAddr
	pod     string
	podUID  string
}

func parseWishes(doc object, cniArgs string) (wishes, error) {
	args, err := parseArgs(cniArgs)
	if err != nil {
		return wishes{}, err
	}
	var w wishes
	if name := args["K8S_POD_NAME"]; name != "" {
		w.pod = usertext.Printable(strings.TrimPrefix(args["K8S_POD_NAMESPACE"]+"/"+name, "/"), maxPodNameLength)
		w.podUID = usertext.Printable(args["K8S_POD_UID"], maxPodNameLength)
	}
	conventions := []object{doc.get("args").object().get("cni").object(), doc.get("runtimeConfig").object()}
	for _, o := range conventions {
		w.read(o)
	}
	if doc.err() != nil {
		return w, doc.err()
	}
	// CNI_ARGS is the oldest convention, and counts only where the others are silent.
	if len(w.addrs) == 0 && args["IP"] != "" {
		for text := range strings.SplitSeq(args["IP"], ",") {
			if !w.addAddr(text, "IP in CNI_ARGS") || len(w.addrs) > ipam.MaxRanges {
				return w, badVariable("CNI_ARGS: IP=%.100q must be up to %d IP addresses, separated by commas", args["IP"], ipam.MaxRanges)
			}
		}
	}
	if w.mac == nil && args["MAC"] != "" && !w.setMAC(args["MAC"]) {
		return w, badVariable("CNI_ARGS: MAC=%.100q %s", args["MAC"], validMACMessage)
	}
	return w, nil
}

func (w *wishes) read(o object) {
	for _, item := range o.get("ips").list(ipam.MaxRanges) {
		if !w.addAddr(item.text(), item.key) {
			item.invalid("must be an IP address, like 10.32.0.5 or 10.32.0.5/12")
		}
	}
	if mac := o.get("mac"); mac.text() != "" && !w.setMAC(mac.text()) {
		mac.invalid(validMACMessage)
	}
}

// addAddr ignores a prefix length: the range has its own.
func (w *wishes) addAddr(text, source string) bool {
	text = strings.TrimSpace(text)
	addr, _ := netip.ParseAddr(text)
	if prefix, err := netip.ParsePrefix(text); err == nil {
		addr = prefix.Addr()
	}
	if !addr.IsValid() || addr.Zone() != "" {
		return false
	}
	if addr = addr.Unmap(); !slices.Contains(w.addrs, addr) {
		w.addrs, w.sources = append(w.addrs, addr), append(w.sources, source)
	}
	return true
}

const validMACMessage = "must be a unicast Ethernet address, like 02:42:0a:20:00:05"

func (w *wishes) setMAC(text string) bool {
	const multicast = 0x01
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 || mac[0]&multicast != 0 || [6]byte(mac) == [6]byte{} {
		return false
	}
	w.mac = mac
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
