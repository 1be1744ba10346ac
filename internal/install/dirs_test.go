package install

import (
	"fmt"
	"testing"

	"weave-cni/internal/cniconf"
)

func TestWhereAnInstallGoes(t *testing.T) {
	const bin, conf = cniconf.DefaultBinDir, cniconf.DefaultConfDir
	defaults, chosen := cniconf.Dirs{Bin: bin, Conf: conf}, cniconf.Dirs{Bin: "/b", Conf: "/c"}
	debian := knownDirs{runtimeBins: []string{"/usr/lib/cni"}, runtimeConf: conf, defaults: defaults}
	for name, c := range map[string]struct {
		known knownDirs
		given cniconf.Dirs
		want  string
	}{
		"nothing is known":        {known: knownDirs{}, want: "{/opt/cni/bin /etc/cni/net.d} { }"},
		"a runtime":               {known: debian, want: "{/usr/lib/cni /etc/cni/net.d} {/opt/cni/bin /etc/cni/net.d}"},
		"flags":                   {known: debian, given: chosen, want: "{/b /c} { }"},
		"one flag":                {known: debian, given: cniconf.Dirs{Conf: "/c"}, want: "{/usr/lib/cni /c} { }"},
		"an earlier choice":       {known: knownDirs{last: chosen, defaults: defaults}, want: "{/b /c} { }"},
		"a list with the default": {known: knownDirs{runtimeBins: []string{"/a", bin}}, want: "{/opt/cni/bin /etc/cni/net.d} { }"},
		"a list with the last":    {known: knownDirs{last: chosen, runtimeBins: []string{bin, "/b"}}, want: "{/b /c} { }"},
		"a runtime that came after the install": {
			known: knownDirs{last: defaults, usedDefault: true, runtimeBins: []string{"/a"}, defaults: defaults},
			want:  "{/a /etc/cni/net.d} {/opt/cni/bin /etc/cni/net.d}",
		},
	} {
		if got := fmt.Sprint(c.known.choose(c.given)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
