package plugin

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
)

const (
	defaultBridge = "weave"
	maxDNSEntries = 256
)

// A header is the part of the configuration that every plugin shares.
type header struct {
	cniVersion string
	network    string // abbreviated if it is very long, as in an attachment
}

func parseHeader(doc object) (header, error) {
	h := header{cniVersion: cmp.Or(doc.get("cniVersion").text(), "0.1.0"), network: doc.get("name").text()}
	switch name := doc.get("name"); {
	case h.network == "":
		name.invalid("the network needs a name")
	case len(h.network) > maxNameLength:
		name.invalid("is longer than the limit of %d characters", maxNameLength)
	case !validName(h.network):
		name.invalid(validNameMessage)
	}
	h.network = node.Identify(h.network, "", "").Network
	return h, doc.err()
}

// A netConfig holds the keys that only weave-net reads.
type netConfig struct {
	node.Segment     // without Gateways, which the allocator supplies
	mtu          int // 0 for the default
	dns          types.DNS
}

func parseNetConfig(doc object, network string) (netConfig, error) {
	conf := netConfig{
		Segment: node.Segment{
			Network:    network,
			Bridge:     cmp.Or(doc.get("bridge").text(), defaultBridge),
			Hairpin:    doc.get("hairpinMode").boolean(true),
			IsGateway:  doc.get("isGateway").boolean(true),
			Masquerade: doc.get("ipMasq").boolean(true),
		},
		dns: parseDNS(doc.get("dns").object()),
	}
	if mtu := doc.get("mtu"); string(mtu.raw) != "0" {
		conf.mtu = mtu.integer(settings.MinMTU, settings.MaxMTU)
	}
	if !validName(conf.Bridge) || !validIfName(conf.Bridge) {
		doc.get("bridge").invalid("must be a link's name: up to %d letters, digits and _ . -", maxIfNameLength)
	}
	if kind := doc.get("ipam").object().get("type"); kind.text() == "dhcp" && conf.IsGateway {
		kind.invalid(`needs "isGateway": false, or the bridge would take the router's address`)
	}
	return conf, doc.err()
}

func parseDNS(dns object) types.DNS {
	return types.DNS{
		Nameservers: dns.get("nameservers").texts(maxDNSEntries),
		Domain:      dns.get("domain").text(),
		Search:      dns.get("search").texts(maxDNSEntries),
		Options:     dns.get("options").texts(maxDNSEntries),
	}
}

// parseDelegate returns the IPAM plugin that weave-net is to run, or "" for its own allocator.
func parseDelegate(doc object) string {
	kind := doc.get("ipam").object().get("type")
	switch name := kind.text(); {
	case name == IPAMName:
	case name == NetName:
		kind.invalid("is not an IPAM plugin; use %q, or leave it out", IPAMName)
	case strings.ContainsAny(name, "/\\\x00") || name == "." || name == "..":
		kind.invalid("must be the name of a plugin in CNI_PATH, not a path")
	default:
		return name
	}
	return ""
}

func parseDataDir(doc object) string {
	key := doc.get("ipam").object().get("dataDir")
	dir := cmp.Or(key.text(), settings.DefaultDataDir)
	if !filepath.IsAbs(dir) || strings.ContainsRune(dir, 0) {
		key.invalid("must be an absolute path")
	}
	return filepath.Clean(dir)
}

// parseValidAttachments reads GC's list. If the list is missing or null, no attachment is valid.
func parseValidAttachments(doc object, network string) (valid map[ipam.Attachment]bool, err error) {
	const maxAttachments = 1 << 15
	valid = map[ipam.Attachment]bool{}
	for _, key := range []string{"cni.dev/valid-attachments", "cni.dev/attachments"} {
		for _, item := range doc.get(key).list(maxAttachments) {
			entry := item.object()
			id, ifName := entry.get("containerID").text(), entry.get("ifname").text()
			if id == "" || ifName == "" {
				item.invalid("needs both containerID and ifname")
			}
			valid[node.Identify(network, id, ifName)] = true
		}
	}
	return valid, doc.err()
}
