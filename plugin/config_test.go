package plugin

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"
	"unicode"

	"weave-cni/ipam"
)

// plan parses all that an ADD does, and describes the outcome.
func plan(config, cniArgs string) (string, error) {
	env := map[string]string{
		"CNI_CONTAINERID": "c", "CNI_IFNAME": "eth0", "CNI_NETNS": "/ns", "CNI_ARGS": cniArgs, "IPALLOC_RANGE": "10.32.0.0/12,fd00::/64",
	}
	c := &call{command: "ADD", getenv: func(key string) string { return env[key] }, stdout: io.Discard}
	if err := c.read(strings.NewReader(config)); err != nil {
		return "", err
	}
	a := &addition{call: c}
	if err := a.parse(); err != nil {
		return "", err
	}
	b, ok := a.allocator.(*builtin)
	if !ok {
		return "delegated", nil
	}
	if err := b.request.Validate(); err != nil {
		panic(err)
	}
	req := a.requested
	return fmt.Sprintln(a.cniVersion, a.netConfig, b.dataDir, b.request.Pools, b.routes, req.addrs, req.mac, req.pod), nil
}

const sample = `{
	"cniVersion": "1.0.0", "name": "weave", "type": "weave-net", "mtu": 1400, "ipMasq": false,
	"ipam": {"subnet": "fd00:a::/64", "gateway": "fd00:a::fe", "routes": [{"dst": "::/0"}]}
}`

func TestConfigurationsAreReadAsPeopleSaveThem(t *testing.T) {
	const want = "1.0.0 {{weave weave true true false [fd00:a::fe/64] [] } 1400 {[]  [] []}} /run/weave [fd00:a::/64] [::/0] []  \n"
	for name, config := range map[string]string{
		"as it is":        sample,
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n") + "\r\n",
		"byte-order mark": byteOrderMark + sample,
		"letter case":     strings.NewReplacer("mtu", "MTU", "ipMasq", "ipmasq", "fd00:a", "FD00:A", "ipam", "IPAM").Replace(sample),
		"spaces":          "\n " + strings.NewReplacer(`"fd00`, `" fd00`, `/64"`, `/64 "`, `":`, `" :`).Replace(sample),
		"escapes":         strings.NewReplacer("/", `\/`, `"name"`, `"n\u0061me"`).Replace(sample),
		"a float":         strings.Replace(sample, "1400", "1400.0", 1),
		"host bits":       strings.Replace(sample, "::/64", "::5/64", 1),
		"nulls":           strings.Replace(sample, `"mtu"`, `"dns": null, "bridge": null, "prevResult": null, "mtu"`, 1),
		"repeated keys":   strings.Replace(sample, `"mtu"`, `"mtu": "x", "MTU": 1, "ipam": {"dataDir": "/x"}, "Mtu"`, 1),
		"a huge number":   strings.Replace(sample, `"mtu"`, `"x": 1e999, "mtu"`, 1),
		"unknown keys":    strings.Replace(sample, `"mtu"`, `"x": {"mtu": [1, "}\",:"]}, "mtu"`, 1),
	} {
		if got, err := plan(config, ""); got != want || err != nil {
			t.Errorf("%s gives %q, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheKeyAndTheValue(t *testing.T) {
	for _, test := range []struct{ keys, want string }{
		{`"mtu": 1400.5`, `7 mtu 1400.5: must be a whole number from 68 to 65535`},
		{`"hairpinMode": "true"`, `6 hairpinMode "true": must be true or false, without quotes`},
		{`"cniVersion": 1.0`, `6 cniVersion 1.0: must be a string`},
		{`"name": ""`, `7 name "": the network needs a name`},
		{`"bridge": "-o"`, `7 bridge "-o"`},
		{`"dns": {"search": "svc"}`, `6 dns.search "svc": must be a list`},
		{`"ipam": "weave-ipam"`, `6 ipam "weave-ipam": must be an object`},
		{`"ipam": {"type": "/bin/sh"}`, `7 ipam.type "/bin/sh"`},
		{`"ipam": {"type": "dhcp"}`, `7 ipam.type "dhcp": needs "isGateway": false`},
		{`"ipam": {"dataDir": "state"}`, `7 ipam.dataDir "state": must be an absolute path`},
		{`"ipam": {"gateway": "1.2.3.4"}`, `7 ipam.gateway "1.2.3.4": is outside the subnet 10.32.0.0/12`},
		{`"ipam": {"subnet": "10.0.0.0/24", "gateway": "fd00::1"}`, `7 ipam.gateway "fd00::1": is of another family`},
		{`"ipam": {"subnet": "10.0.0.0/24", "gateway": "0.0.0.0"}`, `7 ipam.gateway "0.0.0.0": must be a unicast address`},
		{`"ipam": {"ranges": [[{"subnet": "10.0.0.0/24", "gateway": "10.1.0.1"}]]}`, `7 ipam.ranges[0][0].gateway "10.1.0.1": is outside`},
		{`"prevResult": {"ips": [null]}`, `7 prevResult.ips[0].address (not set)`},
		{`"ipam": {"subnet": "10.0.0.0/31"}`, `7 ipam.subnet "10.0.0.0/31": too small`},
		{`"ipam": {"subnet": "10.0.0.0/24", "gateway": "10.0.0.255"}`, `7 ipam.gateway "10.0.0.255": is the network or broadcast`},
		{`"ipam": {"rangeStart": "10.32.0.9", "rangeEnd": "10.32.0.8"}`, `7 ipam.rangeStart "10.32.0.9": is after`},
		{`"ipam": {"ranges": [{"subnet": "10.0.0.0/24"}]}`, `6 ipam.ranges[0] {"subnet": "10.0.0.0/24"}: must be a list`},
		{`"ipam": {"ranges": [[]]}`, `7 ipam.ranges[0] []: must list`},
		{
			`"ipam": {"ranges": [[{"subnet": "10.0.0.0/24"}, {"subnet": "fd00::/64"}]]}`,
			`7 ipam.ranges[0][1] {"subnet": "fd00::/64"}: is of another family`,
		},
		{
			`"ipam": {"subnet": "10.0.0.0/8", "ranges": [[{"subnet": "10.1.0.0/24"}]]}`,
			`7 ipam.ranges[0][0] {"subnet": "10.1.0.0/24"}: overlaps 10.0.0.0/8`,
		},
		{`"ipam": {"routes": [{"dst": "default"}]}`, `7 ipam.routes[0].dst "default"`},
		{`"ipam": {"routes": [{"dst": "::/0", "gw": "10.32.0.1"}]}`, `7 ipam.routes[0].gw "10.32.0.1": is of another family`},
		{
			`"ipam": {"subnet": "10.0.0.0/24", "ranges": [[{"subnet": "10.1.0.0/24"}]]}, "a": 1`,
			`7 cniVersion "0.1.0" can report one address`,
		},
		{"\n\n  // a comment", `6 the network configuration is not JSON: line 3, column 3`},
		{`"mtu": 1e999`, `7 mtu 1e999: must be a whole number`},
		{strings.Repeat(`"a": 1, `, maxObjectKeys) + `"a": 1`, `7 the network configuration {"name"`},
	} {
		_, err := plan(`{"name": "n", `+test.keys+`}`, "")
		if got := fmt.Sprint(codeOf(err), " ", err); !strings.HasPrefix(got, test.want) {
			t.Errorf("%s gives\n%s, want\n%s", test.keys, got, test.want)
		}
	}
}

func TestBoundsWithoutASubnetNarrowTheirOwnFamily(t *testing.T) {
	got, err := plan(`{"name": "n", "ipam": {"rangeStart": "fd00::100", "rangeEnd": "fd00::1ff"}}`, "")
	if !strings.Contains(got, "[10.32.0.0/12 fd00::100-fd00::1ff]") {
		t.Fatal(got, err)
	}
}

func TestTheNewerConventionsOutrankCNIArgs(t *testing.T) {
	const args = "IgnoreUnknown=1;IP=10.32.0.5/12,fd00::5;MAC=02:00:00:00:00:05;K8S_POD_NAMESPACE=ns;K8S_POD_NAME=web;X=a=b;"
	for keys, want := range map[string]string{
		`"a": 1`: "[10.32.0.5 fd00::5] 02:00:00:00:00:05 ns/web\n",
		`"args": {"cni": {"ips": ["10.32.0.6"], "mac": "02:00:00:00:00:06"}},
			"runtimeConfig": {"ips": ["10.32.0.6/12"], "mac": "02:00:00:00:00:07"}`: "[10.32.0.6] 02:00:00:00:00:07 ns/web\n",
	} {
		if got, err := plan(`{"name": "n", `+keys+`}`, args); !strings.HasSuffix(got, want) {
			t.Errorf("%s gives %q, %v", keys, got, err)
		}
	}
}

func wantConfigErrorCode(t *testing.T, err error) {
	if code := codeOf(err); err != nil && code != 1 && code != 4 && code != 6 && code != 7 {
		t.Fatalf("code %d for %v", code, err)
	}
}

func FuzzConfiguration(f *testing.F) {
	f.Add(sample)
	f.Add(`{"name":"n","ipam":{"ranges":[[{"subnet":"10.0.0.0/24","rangeStart":"10.0.0.0","rangeEnd":"10.0.0.255"}]]},` +
		`"args":{"cni":{"ips":["10.0.0.9"]}}}`)
	f.Add(`{"name":"n","prevResult":{"interfaces":[{"name":"a"},null],"ips":[{"address":"::1/1","interface":0}],"ip4":{"ip":"1.2.3.4/5"}}}`)
	f.Add(`{"name":"n","cni.dev/valid-attachments":[{"containerID":"c","ifname":"e"}],"runtimeConfig":{"mac":"02:00:00:00:00:01"}}`)
	f.Fuzz(func(t *testing.T, config string) {
		if strings.Contains(strings.ToLower(config), "olvconf") {
			return // it would read whatever file the fuzzer names
		}
		_, err := plan(config, "")
		wantConfigErrorCode(t, err)
		if doc, err := decode([]byte(config)); err == nil {
			_, err = parseValidAttachments(doc, "n")
			wantConfigErrorCode(t, err)
			(&call{document: doc, attachment: ipam.Attachment{IfName: "a"}}).expectedAllocation()
		}
	})
}

func FuzzCNIArgs(f *testing.F) {
	f.Add("IgnoreUnknown=1;IP=10.32.0.5/12,fd00::5;MAC=02:00:00:00:00:05;K8S_POD_NAME=a=b;")
	f.Add("IP=::ffff:10.32.0.5;K8S_POD_NAME=\x1b[2J;;x")
	f.Fuzz(func(t *testing.T, args string) {
		got, err := plan(`{"name": "n"}`, args)
		wantConfigErrorCode(t, err)
		if strings.ContainsFunc(strings.TrimSuffix(got, "\n"), unicode.IsControl) {
			t.Fatalf("%q has control characters", got)
		}
	})
}

func TestRoutesArePlannedForTheFamiliesThatThePodHas(t *testing.T) {
	alloc := allocation{addresses: []address{{prefix: netip.MustParsePrefix("10.0.0.2/24"), gateway: netip.MustParseAddr("10.0.0.1")}}}
	for routes, want := range map[string]string{
		`null`: "[0.0.0.0/0 via 10.0.0.1]",
		`[]`:   "[]",
		`[{"dst": "::/0"}, {"dst": "10.1.0.0/16"}, {"dst": "10.2.0.0/16", "gw": "0.0.0.0"}]`: "[10.1.0.0/16 via 10.0.0.1 10.2.0.0/16]",
	} {
		list := field{raw: []byte(routes), firstErr: new(error)}
		alloc.routes = parseRoutes(list)
		if got := fmt.Sprint(planRoutes(alloc, list.present(), false)); got != want {
			t.Errorf("%s gives %s, want %s", routes, got, want)
		}
	}
}

func TestAnAddressGetsTheRoutesThatItNeeds(t *testing.T) {
	for _, c := range []struct{ prefix, gateway, block, want string }{
		{"10.0.0.2/24", "10.0.0.1", "", "[]"},
		{"10.0.0.2/24", "", "", "[]"},
		{"10.0.0.2/24", "10.9.0.1", "", "[10.9.0.1/32]"},
		{"10.0.0.2/24", "10.0.0.1", "10.0.0.0/24", "[10.0.0.0/24]"},
		{"10.0.0.2/24", "10.0.0.1", "10.0.0.0/25", "[10.0.0.0/25 10.0.0.128/25 via 10.0.0.1]"},
		{"fd00::2/64", "fd00::41", "fd00::/122", "[fd00::/122 fd00::41/128 fd00::/65 via fd00::41 fd00::8000:0:0:0/65 via fd00::41]"},
	} {
		a := address{prefix: netip.MustParsePrefix(c.prefix)}
		a.gateway, _ = netip.ParseAddr(c.gateway)
		a.block, _ = netip.ParsePrefix(c.block)
		if got := fmt.Sprint(a.ownRoutes()); got != c.want {
			t.Errorf("%v gives %s", c, got)
		}
	}
}
