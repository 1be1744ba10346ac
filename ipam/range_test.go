package ipam

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/internal/usertext"
)

func TestRangesAreReadAsMeant(t *testing.T) {
	for text, want := range map[string]string{
		"10.32.0.0/12":                           "[10.32.0.0/12]",
		` "10.32.0.0/12"` + "\r\n":               "[10.32.0.0/12]",
		"'10.2.3.4/16'":                          "[10.2.0.0/16]",
		"\u201c10.2.0.0/16\u201d":                "[10.2.0.0/16]",
		"10.32.0.0/12, FD00:32::/64,":            "[10.32.0.0/12 fd00:32::/64]",
		"10.1.0.0/24,fd00::/64,10.2.0.0/24":      "[10.1.0.0/24,10.2.0.0/24 fd00::/64]",
		"255.255.255.252/30 feff:ffff:ffff::/48": "[255.255.255.252/30 feff:ffff:ffff::/48]",
	} {
		if pools, err := ParsePools(text); err != nil || fmt.Sprint(pools) != want {
			t.Errorf("%q gives %v, %v; want %s", text, pools, err, want)
		}
	}
}

func TestBadRangesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"10.32.0.0":               "no prefix length; write it like 10.32.0.0/16",
		"fd00::":                  "write it like fd00::/64",
		"10.32.0.0/33":            "not a subnet",
		"10.32.0.0/255.240.0.0":   "not a subnet",
		"10.0.0.0/31":             "/30 or shorter",
		"0.0.0.0/0":               "unspecified",
		"127.0.0.0/24":            "loopback",
		"ff02::/64":               "multicast",
		"::ffff:10.0.0.0/120":     "IPv4-mapped",
		"10.0.0.0/8,10.32.0.0/12": "10.32.0.0/12 overlaps 10.0.0.0/8",
		", ,":                     "names no subnet",
	} {
		if _, err := ParsePools(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %q", text, err, want)
		}
	}
}

func FuzzParsePools(f *testing.F) {
	for _, seed := range []string{"10.32.0.0/12", "'10.2.3.4/16', fd00::/64", "10.0.0.0", "fe80::1%eth0/64", "8000::/2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		pools, err := ParsePools(text)
		if err != nil {
			return
		}
		check(t, Request{Pools: pools}.Validate())
		if again := must(ParsePools(usertext.Join(pools, " "))); fmt.Sprint(again) != fmt.Sprint(pools) {
			t.Fatalf("%v reads back as %v", pools, again)
		}
	})
}
