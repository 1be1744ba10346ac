package doctor

import (
	"net/netip"
	"testing"
)

func TestOnlyRangesThatAreTreatedDifferentlyHaveASpecialUse(t *testing.T) {
	for subnet, special := range map[string]bool{
		"169.254.7.0/24": true, "169.0.0.0/8": true, "240.0.0.0/12": true, "fe80::/64": true, "2002:c000::/48": true,
		"10.32.0.0/12": false, "100.64.0.0/10": false, "198.18.0.0/15": false, "192.0.2.0/24": false,
		"fd00::/64": false, "2001:db8::/64": false,
	} {
		if got := specialUse(netip.MustParsePrefix(subnet)); (got != "") != special {
			t.Errorf("%s gives %q", subnet, got)
		}
	}
}
