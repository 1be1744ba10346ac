package hostport

import (
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/netutil"
)

func TestWhichPortsAMappingTakes(t *testing.T) {
	anywhere := Mapping{Port: Port{8080, 80, "tcp", ""}, To: netip.MustParseAddr("10.32.0.2")}
	bound := Mapping{Port: Port{8080, 80, "tcp", "192.0.2.1"}, To: anywhere.To}
	for port, want := range map[Port][2]bool{
		{8080, 81, "TCP", ""}:          {true, true},
		{8080, 80, "tcp", "0.0.0.0"}:   {true, true},
		{8080, 80, "tcp", "192.0.2.1"}: {true, true},
		{8080, 80, "tcp", "192.0.2.2"}: {true, false},
		{8080, 80, "tcp", "::"}:        {false, false},
		{8080, 80, "udp", ""}:          {false, false},
		{8081, 80, "tcp", ""}:          {false, false},
	} {
		if got := [2]bool{anywhere.Overlaps(port), bound.Overlaps(port)}; got != want {
			t.Errorf("%s on %q: got %v, want %v", port, port.HostIP, got, want)
		}
	}
}

func TestLegacyMappingsAreInTheOrderOfTheirJumps(t *testing.T) {
	mappings := legacyMappings(&netutil.Table{Lines: []string{
		"-A CNI-DN-050ac41c9788ba285d5be -s 127.0.0.1/32 -p tcp -m tcp --dport 8080 -j CNI-HOSTPORT-SETMARK",
		"-A CNI-DN-050ac41c9788ba285d5be -p tcp -m tcp --dport 8080 -j DNAT --to-destination 10.32.0.2:80",
		"-A CNI-DN-2 -d 192.0.2.1/32 -p udp -m udp --dport 53 -j DNAT --to-destination 10.32.0.4:53",
		"-A CNI-DN-3 -p udp -m udp --dport 54 -j DNAT --to-destination 10.32.0.5:53",
		"-A CNI-HOSTPORT-DNAT -p udp -m multiport --dports 53 -j CNI-DN-2",
		"-A CNI-HOSTPORT-DNAT -p tcp -m multiport --dports 8080 -j CNI-DN-050ac41c9788ba285d5be",
	}})
	owner, got := Container{"weave", "cnitool-a145bc1ace582bff43bd"}, ""
	for _, m := range mappings {
		got += fmt.Sprintf("%s %q %s %t; ", m, m.HostIP, m.To, owner.Owns(m))
	}
	if want := `53/udp "192.0.2.1" 10.32.0.4 false; 8080/tcp "" 10.32.0.2 true; `; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}
