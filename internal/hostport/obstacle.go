package hostport

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"weave-cni/internal/hostexec"
	"weave-cni/netutil"
)

// Obstacle names what nft has put in a family's nat table that keeps iptables from writing portmap's rules, or returns "".
func Obstacle(ipv6 bool) string {
	if netutil.HostBackEnd() != "nft" {
		return ""
	}
	program, family := "iptables", "ip"
	if ipv6 {
		program, family = "ip6tables", "ip6"
	}
	for _, r := range nftRules(ipv6, "nat", "CNI-HOSTPORT-SETMARK") {
		if !slices.ContainsFunc(r.Exprs, func(e expr.Any) bool { _, ok := e.(*expr.Target); return ok }) {
			return fmt.Sprintf("nft has loaded portmap's chains in the table %s nat as native rules, which %s cannot read", family, program)
		}
	}
	for _, name := range []string{"PREROUTING", "OUTPUT", "POSTROUTING"} {
		priority := *nftables.ChainPriorityNATDest
		if name == "POSTROUTING" {
			priority = *nftables.ChainPriorityNATSource
		}
		chain, err := new(nftables.Conn).ListChain(nftChain(ipv6, "nat", name).Table, name)
		switch {
		case err != nil: // iptables creates it
		case chain.Priority != nil && *chain.Priority != priority:
			return fmt.Sprintf("the chain %s nat %s has priority %d, where %s needs %d", family, name, *chain.Priority, program, priority)
		case !canSearch(program, name):
			return fmt.Sprintf("the chain %s nat %s has a native rule that %s cannot read", family, name, program)
		}
	}
	return ""
}

// canSearch looks for a rule, as portmap does before it adds one. iptables can search some chains that it cannot list.
func canSearch(program, chain string) bool {
	var output []byte
	err := exec.ErrNotFound
	for dir := range strings.SplitSeq(os.Getenv("PATH")+":"+hostexec.SearchPath, ":") {
		if path, missing := exec.LookPath(dir + "/" + program); missing == nil {
			output, err = exec.Command(path, "--wait", "-t", "nat", "-C", chain, "-j", "RETURN").CombinedOutput()
			break
		}
	}
	return err == nil || bytes.Contains(output, []byte("Bad rule")) || bytes.Contains(output, []byte("No chain"))
}
