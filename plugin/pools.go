package plugin

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
)

const rangeVariable = "IPALLOC_RANGE"

// parsePools returns the pools that the configuration names, in host-local's
// order, or else the node's default ones.
func (c *call) parsePools() (pools []ipam.Pool, stored settings.Settings, err error) {
	doc, variable := c.document, c.getenv(rangeVariable)
	section := doc.get("ipam").object()
	pools = appendPools(nil, doc.get("runtimeConfig").object().get("ipRanges"))
	if section.get("subnet").text() != "" {
		pools = appendPool(pools, section.field, []field{section.field}, outerGateway)
	}
	pools = appendPools(pools, section.get("ranges"))
	if doc.err() != nil {
		return nil, stored, doc.err()
	}
	hasVariable := strings.Trim(variable, " \t\r\n\"'") != ""
	if stored, err = settings.LoadBeside(c.pluginDir, len(pools) == 0 && !hasVariable); err != nil {
		return nil, stored, errorf(types.ErrInvalidNetworkConfig, "%w", err)
	}
	if len(pools) > 0 {
		return pools, stored, nil
	}
	if !hasVariable {
		variable = cmp.Or(stored.Range, settings.DefaultRange) // both are valid, so the error below is about the variable
	}
	if pools, err = ipam.ParsePools(variable); err != nil {
		return nil, stored, errorf(types.ErrInvalidNetworkConfig, "%s: %w", rangeVariable, err)
	}
	narrowDefaultRange(pools, section)
	return pools, stored, doc.err()
}

// narrowDefaultRange applies rangeStart, rangeEnd and gateway, when there is no subnet,
// to the default range that contains them.
func narrowDefaultRange(pools []ipam.Pool, section object) {
	hint := cmp.Or(section.get("gateway").addr(), section.get("rangeStart").addr(), section.get("rangeEnd").addr())
	chosen := &pools[0][0]
	for _, pool := range pools {
		if i := slices.IndexFunc(pool, func(r ipam.Range) bool { return r.Subnet.Contains(hint) }); i >= 0 {
			chosen = &pool[i]
		}
	}
	*chosen = narrow(*chosen, section, innerGateway)
}

func appendPools(pools []ipam.Pool, sets field) []ipam.Pool {
	for _, set := range sets.list(ipam.MaxRanges) {
		pools = appendPool(pools, set, set.list(ipam.MaxRanges), innerGateway)
	}
	return pools
}

func appendPool(pools []ipam.Pool, set field, items []field, gateway gatewayRule) []ipam.Pool {
	if len(items) == 0 {
		set.invalid("must list at least one range")
	}
	var pool ipam.Pool
	all := slices.Concat(pools...)
	for _, item := range items {
		r := parseRange(item.object(), gateway)
		switch clash := slices.IndexFunc(all, r.Overlaps); {
		case item.err() != nil:
			return pools
		case clash >= 0:
			item.invalid("overlaps %s", all[clash])
		case len(pool) > 0 && pool[0].First.Is4() != r.First.Is4():
			item.invalid("is of another family than %s; give each family a list of its own", pool[0])
		case len(all) == ipam.MaxRanges:
			item.invalid("is past the limit of %d ranges", ipam.MaxRanges)
		}
		pool, all = append(pool, r), append(all, r)
	}
	return append(pools, pool)
}

func parseRange(o object, gateway gatewayRule) ipam.Range {
	subnet := o.get("subnet")
	r, err := ipam.NewRange(subnet.prefix())
	if err != nil {
		subnet.invalid("%w", err)
		return r
	}
	return narrow(r, o, gateway)
}

// A gatewayRule returns the gateway that a key names for a whole subnet, or else the subnet's own.
type gatewayRule func(whole ipam.Range, key field) netip.Addr

// innerGateway is host-local's rule.
func innerGateway(whole ipam.Range, key field) netip.Addr {
	gateway := cmp.Or(addrInside(whole.Subnet, key), whole.Gateway)
	if !whole.Contains(gateway) {
		key.invalid("is the network or broadcast address of %s", whole.Subnet)
	}
	return gateway
}

// outerGateway is Weave Net's rule for ipam.subnet, whose gateway may also be outside it.
func outerGateway(whole ipam.Range, key field) netip.Addr {
	gateway := key.addr()
	switch {
	case !gateway.IsValid() || whole.Subnet.Contains(gateway):
		return innerGateway(whole, key)
	case gateway.Is4() != whole.First.Is4():
		key.invalid("is of another family than the subnet %s", whole.Subnet)
	case !gateway.IsGlobalUnicast():
		key.invalid("must be a unicast address, and not link-local; a route's gw may be link-local")
	}
	return gateway
}

func addrInside(subnet netip.Prefix, key field) netip.Addr {
	addr := key.addr()
	if addr.IsValid() && !subnet.Contains(addr) {
		key.invalid("is outside the subnet %s", subnet)
	}
	return addr
}

// narrow applies the keys rangeStart, rangeEnd and gateway to a whole subnet.
func narrow(r ipam.Range, o object, gateway gatewayRule) ipam.Range {
	whole := r
	r.First = cmp.Or(addrInside(r.Subnet, o.get("rangeStart")), r.First)
	r.Last = cmp.Or(addrInside(r.Subnet, o.get("rangeEnd")), r.Last)
	r.Gateway = gateway(whole, o.get("gateway"))
	// rangeStart and rangeEnd may be the network or broadcast address, so clamp them to the usable addresses.
	if r.First.Less(whole.First) {
		r.First = whole.First
	}
	if whole.Last.Less(r.Last) {
		r.Last = whole.Last
	}
	switch {
	case r.Last.Less(r.First) && o.get("rangeStart").present():
		o.get("rangeStart").invalid("is after the range's end, %s", r.Last)
	case r.Last.Less(r.First):
		o.get("rangeEnd").invalid("is before the range's start, %s", r.First)
	}
	return r
}

// checkFamilies refuses two pools of one family before version 0.3.0, whose result has room for one address of each.
func checkFamilies(cniVersion string, pools []ipam.Pool) error {
	for i, pool := range pools {
		sameFamily := func(other ipam.Pool) bool { return other[0].First.Is4() == pool[0].First.Is4() }
		if before(cniVersion, "0.3.0") && slices.ContainsFunc(pools[:i], sameFamily) {
			return errorf(types.ErrInvalidNetworkConfig,
				"cniVersion %q can report one address of each family, but ipam.ranges asks for more; use 0.3.0 or later", cniVersion)
		}
	}
	return nil
}
