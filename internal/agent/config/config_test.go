package config

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

func TestVariablesAreReadAsPeopleTypeThem(t *testing.T) {
	const want = "{node1 [10.32.0.0/12 fd00::/64] [] []  1376 false true false legacy 30m0s 6783 false { [] []} " +
		"{0 50000} :7000  0.0.0.0:6782 []}"
	for _, environ := range []string{
		"HOSTNAME=node1|IPALLOC_RANGE=10.32.0.0/12,fd00::/64|WEAVE_MTU=1376|HAIRPIN_MODE=false|NO_MASQ_LOCAL=0|" +
			"EXPECT_NPC=0|IPTABLES_BACKEND=legacy|WEAVE_BLOCK_GRACE=30m|WEAVE_HTTP_ADDR=:7000",
		"HOSTNAME=Node1|IPALLOC_RANGE='fd00::/64, 10.32.0.0/12'|WEAVE_MTU=\"1376\"|HAIRPIN_MODE=FALSE|NO_MASQ_LOCAL=0\r\n|" +
			"EXPECT_NPC= 0|IPTABLES_BACKEND=Legacy|WEAVE_BLOCK_GRACE=0.5h|WEAVE_HTTP_ADDR=:7000 |WEAVE_PASSWORD=",
	} {
		if c, err := Load(strings.Split(environ, "|")); fmt.Sprint(c) != want || err != nil {
			t.Errorf("%q gives %v, %v", environ, c, err)
		}
	}
}

func TestABadValueIsRefusedByName(t *testing.T) {
	for _, variable := range []string{
		"IPALLOC_RANGE=10.0.0.0/8,11.0.0.0/8", "IPALLOC_RANGE=pods",
		"WEAVE_MTU=1400 bytes", "WEAVE_MTU=100", "WEAVE_MTU=65535", "HAIRPIN_MODE=maybe",
		"IPTABLES_BACKEND=nftables", "WEAVE_BLOCK_GRACE=60", "WEAVE_METRICS_ADDR=6782", "WEAVE_STATUS_ADDR=:99999", "WEAVE_PASSWORD= ",
		"WEAVE_PORT=65535", "WEAVE_PORT=0", "WEAVE_PORT=udp", "WEAVE_DIRECT_ROUTING=maybe",
		"WEAVE_ENCRYPTION=on", "WEAVE_TRUSTED_SUBNETS=10.0.0.1", "EXTRA_ARGS=--trusted-subnets=lan", "EXTRA_ARGS=--port x",
	} {
		name, _, _ := strings.Cut(variable, "=")
		if _, err := Load([]string{variable}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gives %v", variable, err)
		}
	}
	if _, err := Load([]string{"IPALLOC_RANGE=fd00::/64", "WEAVE_MTU=1200"}); err == nil {
		t.Error("IPv6 may have an MTU of 1200")
	}
}

func TestOnlyZeroTurnsPolicyOff(t *testing.T) {
	c, err := Load([]string{"EXPECT_NPC=false"})
	if err != nil || !c.EnforcePolicy || len(c.Notes) != 1 {
		t.Fatalf("got %+v, %v", c, err)
	}
}

func TestALikelyTypoGetsALine(t *testing.T) {
	c, err := Load([]string{
		"IPALLOC_RANGE=10.23.0.0/12", "WEAVE_MUT=1400", "WEAVE_MTU=1400", "WEAVE_PASSWORD=", "WEAVE_NET_SERVICE_HOST=10.96.0.9",
	})
	const want = "[10.16.0.0/12] [IPALLOC_RANGE has 10.23.0.0/12, which counts as 10.16.0.0/12 " +
		`"WEAVE_MUT" is unknown, and has no effect; is it WEAVE_MTU, misspelt?]`
	if got := fmt.Sprint(c.Ranges, c.Notes); got != want || err != nil {
		t.Fatalf("got %s, %v", got, err)
	}
}

func TestAMisspeltNameGetsTheRightSpelling(t *testing.T) {
	for name, want := range map[string]string{
		"IP_ALLOC_RANGE": "IPALLOC_RANGE", "ipalloc_range": "IPALLOC_RANGE", "IPALLOC_RANGES": "IPALLOC_RANGE", "EXPECT_NCP": "EXPECT_NPC",
		"no-masq-local": "NO_MASQ_LOCAL", "HAIRPIN": "HAIRPIN_MODE", "WEAVE__MTU": "WEAVE_MTU", "WEAVE_COLOUR": "it misspelt",
	} {
		if c, err := Load([]string{name + "=1"}); err != nil || len(c.Notes) != 1 || !strings.Contains(c.Notes[0], want) {
			t.Errorf("%s gives %q, %v", name, c.Notes, err)
		}
	}
	c, err := Load([]string{
		"PATH=/bin", "HOME=/root", "HOST_ROOT=/host", "HOST_IP=1", "PWD=/", "KUBECONFIG=x", "KUBERNETES_PORT=x", "HTTP_PROXY=x",
		"WEAVE_PASSWD_SERVICE_HOST=x", "WEAVE_NET_PORT_6782_TCP_ADDR=x", "WEAVE_NET_SERVICE_PORT_METRICS=x",
	})
	if len(c.Notes) > 0 || err != nil {
		t.Errorf("others' variables give %q, %v", c.Notes, err)
	}
}

func TestAMisspeltPasswordNeverMeansCleartext(t *testing.T) {
	for _, name := range []string{
		"weave_password", "WEAVE_PASSWD", "WEAVE_PASSWROD", "WAEVE_PASSWORD", "weave-passwd", "WEAVE_NET_PASSWORD", "WEAVE_PASSWORD_FILE",
		"WEAVEPASSWORD", "PASSWORD", "WEAVE_PASSWORD ", "WEAVE_PASWD", "WEAVE_PSWD", "WEAVE_PASWORD_FILE", "WAEVE_PASSWD", "WEAV_PASS",
	} {
		_, err := Load([]string{name + "=hunter2"})
		if err == nil || !strings.Contains(err.Error(), "looks like WEAVE_PASSWORD") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestAPasswordAmongMisspeltArgumentsIsRefused(t *testing.T) {
	for variable, refused := range map[string]bool{
		"EXTRA_ARGS=--pasword=x": true, "extra_args=--password x": true, "EXTRA_ARG=-password=x": true,
		"EXTRA_ARGS=--nickname=passat": false,
	} {
		if _, err := Load([]string{variable}); (err != nil) != refused {
			t.Errorf("%s gives %v", variable, err)
		}
	}
}

func TestEncryptionIsReadAsPeopleTypeIt(t *testing.T) {
	want := Encryption{
		Mode: "optional", Passwords: []Secret{`"new" one`, "old"},
		Trusted: []netip.Prefix{netip.MustParsePrefix("10.0.2.0/24"), netip.MustParsePrefix("fd00::/64")},
	}
	const passwords = "WEAVE_PASSWORD=\"new\" one|WEAVE_PREVIOUS_PASSWORD=old|WEAVE_ENCRYPTION=optional|"
	for _, environ := range []string{
		passwords + "WEAVE_TRUSTED_SUBNETS=10.0.2.0/24,fd00::/64|WEAVE_PORT=7000",
		"WEAVE_PASSWORD=\ufeff\"new\" one\r\n|WEAVE_PREVIOUS_PASSWORD=old\n|WEAVE_ENCRYPTION='Optional' |" +
			"WEAVE_TRUSTED_SUBNETS=FD00::/64, 10.0.2.7/24,|WEAVE_PORT= 7000\n",
		passwords + `EXTRA_ARGS=--trusted-subnets="10.0.2.0/24,fd00::/64" --port=7000|WEAVE_PORT=tcp://10.96.0.9:80`,
		passwords + "EXTRA_ARGS=-port 7000 --trusted-subnets 10.0.2.0/24, fd00::/64|WEAVE_TRUSTED_SUBNETS=fd00::/64 10.0.2.0/24",
	} {
		c, err := Load(strings.Split(environ, "|"))
		if !reflect.DeepEqual(c.Encryption, want) || c.Port != 7000 || len(c.Notes) > 0 || err != nil {
			t.Errorf("%q gives %v, %v", environ, c, err)
		}
	}
}

func TestAPasswordRequiresEncryptionAndIsNeverPrinted(t *testing.T) {
	c, err := Load([]string{"WEAVE_PASSWORD=hunter2", "WEAVE_DIRECT_ROUTING=1", "EXTRA_ARGS=--log-level=debug"})
	printed := fmt.Sprintf("%v %+v %#v %s", c, c, c, c.Encryption.Passwords)
	if err != nil || c.Encryption.Mode != "required" || c.DirectRouting || len(c.Notes) != 2 || strings.Contains(printed, "hunter2") {
		t.Errorf("got %s, %v", printed, err)
	}
}

func TestAVariableAndAFlagThatDifferAreRefused(t *testing.T) {
	_, err := Load([]string{"WEAVE_TRUSTED_SUBNETS=10.0.0.0/8", "EXTRA_ARGS=--trusted-subnets=10.0.0.0/24"})
	if err == nil || !strings.Contains(err.Error(), "differs from --trusted-subnets") {
		t.Errorf("got %v", err)
	}
}
