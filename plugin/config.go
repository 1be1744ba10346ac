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

// readHeader reads the keys that every plugin's configuration has.
func (c *call) readHeader() error {
	name := c.document.get("name")
	c.cniVersion, c.network = cmp.Or(c.document.get("cniVersion").text(), "0.1.0"), name.text()
	switch {
	case c.network == "":
		name.invalid("the network needs a name")
	case len(c.network) > maxNameLength:
		name.invalid("is longer than the limit of %d characters", maxNameLength)
	case !validName(c.network):
		name.invalid(validNameMessage)
	}
	c.network = node.Identify(c.network, "", "").Network
	return c.document.err()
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
