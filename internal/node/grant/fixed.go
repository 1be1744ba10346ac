package grant

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/usertext"
)

// FixedAnnotation is how a Pod asks for fixed addresses.
const FixedAnnotation = "weave-cni.internal/ips"

// Fixed says who has a fixed address that a Pod on this node asks for.
type Fixed struct {
	Addr netip.Addr
	// Pod (namespace/name) and UID are set if it is granted, and otherwise Holder says in words who has it.
	Pod, UID, Holder string
}

// ParseFixed reads the annotation, and returns the addresses in order. It takes a JSON list too, and ignores prefix lengths.
func ParseFixed(text string) (addrs []netip.Addr, err error) {
	for item := range usertext.Items(strings.Trim(text, "[] \t\r\n")) {
		addr, _ := netip.ParseAddr(item)
		if prefix, err := netip.ParsePrefix(item); err == nil {
			addr = prefix.Addr()
		}
		switch addr = addr.Unmap(); {
		case !addr.IsValid() || addr.Zone() != "":
			return nil, fmt.Errorf("%.64q is no address; write it like 10.47.0.5, or 10.47.0.5,fd00:32::f:5", item)
		case slices.Contains(addrs, addr):
		case slices.ContainsFunc(addrs, func(other netip.Addr) bool { return other.Is4() == addr.Is4() }):
			return nil, errors.New("it has two addresses of one family; a Pod takes one of each")
		default:
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs, nil
}

// FindFixed returns the zero value if the share says nothing of the address.
func (s Share) FindFixed(addr netip.Addr) Fixed {
	if i := slices.IndexFunc(s.Fixed, func(f Fixed) bool { return f.Addr == addr }); i >= 0 {
		return s.Fixed[i]
	}
	return Fixed{}
}

func (f Fixed) line() string {
	if f.Pod == "" {
		return fmt.Sprint("taken ", f.Addr, " ", usertext.Printable(f.Holder, 1024))
	}
	return fmt.Sprint("fixed ", f.Addr, " ", f.Pod, " ", usertext.Printable(f.UID, 320))
}

func parseFixedLine(key, value string) (f Fixed) {
	addr, rest, _ := strings.Cut(value, " ")
	f.Addr, _ = netip.ParseAddr(addr)
	if key == "taken" {
		f.Holder = rest
	} else {
		f.Pod, f.UID, _ = strings.Cut(rest, " ")
	}
	return f
}
