package migrate

import (
	"fmt"
	"strings"
	"testing"
)

func TestFlannelIsUpOnlyWithASubnetInItsNetwork(t *testing.T) {
	const file = "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.1.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"
	const up, down = "{[10.244.1.1/24] 10.244.1.0/24 1450} 10.244.0.0/16", "{[] invalid Prefix 0} invalid Prefix"
	for name, c := range map[string]struct{ text, want string }{
		"as it writes it":     {file, up},
		"written by hand":     {"# ours\r\n\r\n" + strings.ReplaceAll(file, "\n", " \r\n"), up},
		"a network's host":    {strings.Replace(file, "0.0/16", "0.1/16", 1), up},
		"with IPv6":           {file + "FLANNEL_IPV6_NETWORK=fd00::/56\nFLANNEL_IPV6_SUBNET=fd00::1/64", up},
		"empty":               {"", down},
		"cut short":           {file[:50], down},
		"outside its network": {strings.Replace(file, "10.244.1.1", "10.245.1.1", 1), down},
	} {
		if got := fmt.Sprint(parseSubnetFile(c.text)); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
