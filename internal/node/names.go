package node

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"weave-cni/ipam"
)

// Running pods keep these names across upgrades, so none may change.

// HostVethPrefix starts the name of every host veth.
const HostVethPrefix = "vethwepl"

const (
	maxNetworkName = 56
	maxContainerID = 72
)

func digest(parts ...string) []byte {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return sum[:]
}

// Identify returns the attachment that a runtime's names stand for. Very long
// ones are abbreviated, without ambiguity, so that they fit in a label.
func Identify(network, containerID, ifName string) ipam.Attachment {
	return ipam.Attachment{
		Network:     abbreviate(network, maxNetworkName),
		ContainerID: abbreviate(containerID, maxContainerID),
		IfName:      ifName,
	}
}

func abbreviate(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	suffix := "~" + hex.EncodeToString(digest(name)[:16]) // no valid name has a tilde
	return name[:limit-len(suffix)] + suffix
}

func hostVethName(a ipam.Attachment) string {
	// 35 bits fill the seven base-32 characters that are left in a name. The 1 in front preserves leading zeros.
	hash := binary.BigEndian.Uint64(digest(a.ContainerID, a.IfName)) >> (64 - 35)
	return HostVethPrefix + strconv.FormatUint(1<<35|hash, 32)[1:]
}

// hostVethMAC holds 40 more bits of the attachment's hash, which identify a veth that has no label yet.
// It starts with fe because a bridge without a MAC of its own takes the lowest of its ports' MACs.
func hostVethMAC(a ipam.Attachment) net.HardwareAddr {
	return append(net.HardwareAddr{0xfe}, digest(a.Network, a.ContainerID, a.IfName)[:5]...)
}

// StoreTag identifies a data directory in a host veth's label.
func StoreTag(dataDir string) string { return hex.EncodeToString(digest(filepath.Clean(dataDir))[:4]) }

// addressGuard is the alternative name that a host veth has for each of its pod's addresses. The kernel
// keeps link names unique, so no two pods get one address. udev rejects colons in such names.
func addressGuard(bridge string, addr netip.Addr) string {
	return bridge + "-" + strings.ReplaceAll(addr.String(), ":", "_")
}

func macGuard(bridge string, mac net.HardwareAddr) string {
	return bridge + "-mac-" + hex.EncodeToString(mac)
}

func guardedAddress(bridge, altName string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(strings.ReplaceAll(strings.TrimPrefix(altName, bridge+"-"), "_", ":"))
	return addr, err == nil && addr.Zone() == "" && !addr.Is4In6() && altName == addressGuard(bridge, addr)
}
