package plugin

import "strings"

// People take a configuration of bridge, host-local or whereabouts and change its type. Each key of those plugins is
// honoured or refused by name, but only for new pods: DEL, GC and CHECK must work whatever the keys say.

// An unsupported entry lists keys that are refused unless their value asks for nothing, as 0 or false does.
type unsupported struct{ keys, advice string }

const useBridge = "remove the key, or use the bridge plugin with weave-ipam"

// preserveDefaultVlan is not listed, since it means nothing without a VLAN.
var bridgeKeys = []unsupported{
	{"vlan vlanTrunk", "weave-net has no VLANs; give each network a bridge of its own, or use the bridge plugin with weave-ipam"},
	{"portIsolation", "weave-net does not isolate the bridge's ports; " + useBridge},
	{"macspoofchk", "weave-net does not check a container's source MAC; " + useBridge},
	{"enabledad", "weave-net does no duplicate address detection in the container; " + useBridge},
	{"disableContainerInterface", "weave-net always brings the container's interface up; " + useBridge},
	{"forceAddress", "weave-net adds a new gateway beside the bridge's other addresses, and removes none; remove the key"},
}

const (
	oneNode      = "is a key of whereabouts, which shares a range among nodes, and this allocator does not; "
	useSubnet    = oneNode + `keep "type": "whereabouts", or give each node addresses of its own with `
	noEquivalent = `is a key of whereabouts that has no effect here; remove it, or keep "type": "whereabouts"`
)

var whereaboutsKeys = []unsupported{
	{"ipRanges", useSubnet + "ipam.ranges"},
	{"range_start", useSubnet + "ipam.rangeStart"},
	{"range_end", useSubnet + "ipam.rangeEnd"},
	{"node_slice_size", useSubnet + "ipam.subnet"},
	{"exclude", "is a key of whereabouts; list the parts to use in ipam.ranges"},
	{"addresses", "is a key of whereabouts and static; request an address with args.cni.ips"},
	{"network_name", "is a key of whereabouts; to reuse a subnet, give each network an ipam.dataDir of its own"},
	{"enable_overlapping_ranges datastore kubernetes configuration_path log_file log_level reconciler_cron_expression", noEquivalent},
	{"leader_lease_duration leader_renew_deadline leader_retry_period sleep_for_race", noEquivalent},
	{"etcd_host etcd_username etcd_key_file etcd_cert_file etcd_ca_cert_file", noEquivalent},
}

func refuseKeys(o object, table []unsupported) {
	for _, entry := range table {
		for name := range strings.FieldsSeq(entry.keys) {
			if key := o.get(name); !key.isZero() {
				key.invalid("%s", entry.advice)
			}
		}
	}
}

// bridgeOptions are the keys that weave-net takes from the bridge plugin.
type bridgeOptions struct{ isDefaultGateway, promiscuous bool }

// parseSiblingKeys reads the other plugins' keys in a configuration of weave-net. Its error is not recorded in doc.
func parseSiblingKeys(doc object) (bridgeOptions, error) {
	doc.firstErr = new(error)
	options := bridgeOptions{doc.get("isDefaultGateway").boolean(false), doc.get("promiscMode").boolean(false)}
	if options.isDefaultGateway && !doc.get("isGateway").boolean(true) {
		doc.get("isDefaultGateway").invalid(`contradicts "isGateway": false; remove one, and list a route to 0.0.0.0/0 in ipam.routes`)
	}
	backEnd := doc.get("ipMasqBackend")
	if name := backEnd.text(); name != "" && !strings.EqualFold(name, "iptables") && doc.get("ipMasq").boolean(true) {
		backEnd.invalid("weave-net masquerades with iptables, on the host's back end; remove the key")
	}
	refuseKeys(doc, bridgeKeys)
	if parseDelegate(doc) == "" {
		refuseAllocatorKeys(doc)
	}
	return options, doc.err()
}

// refuseAllocatorKeys looks only under ipam: the other keys may belong to the plugin that calls weave-ipam.
func refuseAllocatorKeys(doc object) {
	section := doc.get("ipam").object()
	if key := section.get("range"); key.present() {
		key.invalid(useSubnet + "ipam.subnet")
	}
	refuseKeys(section, whereaboutsKeys)
	if key := section.get("etcd_password"); !key.isZero() {
		key.raw = []byte("(hidden)")
		key.invalid(noEquivalent)
	}
	// An empty value is usually a template's missing variable, and the node's range is then the wrong one.
	subnet, ranges := section.get("subnet"), section.get("ranges")
	for _, key := range []field{subnet, ranges} {
		if key.present() && subnet.text() == "" && ranges.isZero() && doc.get("runtimeConfig").object().get("ipRanges").isZero() {
			key.invalid("is empty; name a subnet, or remove the key to use the node's range")
		}
	}
}
