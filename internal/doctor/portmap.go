package doctor

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostport"
	"weave-cni/internal/install"
)

// checkPortmap fails where the host's own nftables rules stop portmap's iptables back end, and the other cannot take over.
func (e *exam) checkPortmap() {
	if e.Ours == nil {
		return
	}
	i := slices.IndexFunc(e.Ours.Types(), func(name string) bool { return name == cniconf.WeavePortmap || name == cniconf.Portmap })
	if i < 0 {
		return
	}
	portmap, obstacle := e.Ours.Plugins[i], e.Ours.Path+` has "backend": "nftables"`
	backEnd := portmap.Text("backend")
	if backEnd != "nftables" {
		if obstacle = cmp.Or(e.iptablesObstacle(false), e.iptablesObstacle(true)); obstacle == "" {
			return
		}
	}
	fail := func(limit, remedy string) {
		e.fail("pods with host ports cannot start", obstacle+", and "+limit, remedy)
	}
	switch path := filepath.Join(e.Bin, install.Portmap); {
	case backEnd == "iptables":
		fail(e.Ours.Path+` has "backend": "iptables"`, edit(e.Ours.Path)+`   # remove "backend"`)
	case backEnd == "" && portmap.Text("type") == cniconf.Portmap:
		fail(e.Ours.Path+" runs portmap itself, which does not turn to nftables",
			e.command("install")+" && "+edit(e.Ours.Path)+`   # change the type "portmap" to "`+cniconf.WeavePortmap+`"`)
	case lacksNFTablesBackEnd(path):
		if backEnd == "" { // otherwise it ignores the key, and may work
			fail(path+" has no nftables back end", "rm "+quote(path)+" && "+e.command("install")+"   # from the release archive")
		}
	case outputLines("nft", "--version") == nil:
		fail("the host has no nft for portmap's nftables back end", "apt-get install nftables   # or dnf install nftables")
	}
}

func (e *exam) iptablesObstacle(ipv6 bool) string {
	inFamily := e.Network.Delegate != "" && !ipv6
	for _, pool := range e.Network.Pools {
		inFamily = inFamily || strings.Contains(pool.String(), ":") == ipv6
	}
	if !inFamily {
		return ""
	}
	return hostport.Obstacle(ipv6)
}

// lacksNFTablesBackEnd asks for a back end that does not exist. A portmap that has only one ignores the key.
func lacksNFTablesBackEnd(portmap string) bool {
	_, err := cniconf.Run(portmap, "DEL", []byte(`{"cniVersion": "1.0.0", "name": "weave", "backend": "none"}`),
		"CNI_CONTAINERID=weave-doctor", "CNI_IFNAME=eth0", "CNI_NETNS=", "CNI_ARGS=", "CNI_PATH="+filepath.Dir(portmap))
	return err == nil
}
