package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/nftrace"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

func (e *exam) checkFirewall() (string, error) {
	if e.Settings.Cluster {
		e.checkTunnelIsExempt()
	}
	hostBackEnd := cmp.Or(e.Settings.IPTables, netutil.HostBackEnd())
	if hostBackEnd == "" {
		return "there is no iptables", nil
	}
	tables, err := netutil.Tables()
	e.checkSavedRuleset()
	for _, t := range tables {
		e.checkRuleOrder(t)
		if t.BackEnd != hostBackEnd {
			e.checkOtherBackEnd(t, hostBackEnd, tables)
		}
	}
	return "the host's iptables uses " + hostBackEnd, err
}

// checkTunnelIsExempt finds an nftables firewall that has an exception for the bridge but none for the tunnel.
// The probe cannot send packets that way, and this does not evaluate the rules, so it only warns.
func (e *exam) checkTunnelIsExempt() {
	wholeName := e.Network.Bridge + strings.Repeat("\x00", unix.IFNAMSIZ-len(e.Network.Bridge)) // not a pattern such as weave*
	for _, c := range foreignForwardChains() {
		for _, tunnel := range e.tunnelLinks() {
			if (c.DropsByDefault || c.Table == "firewalld") && c.TableMentions(wholeName) && !c.TableMentions(tunnel.name) {
				const cause = "the nftables table %s %s refuses forwarded packets by default, and none of its rules names %s"
				suspect := culprit{Drop: nftrace.Drop{Family: c.Family, Table: c.Table, BaseChain: c.Name, Hook: "forward"}}
				e.warn(unreachable+" from other nodes", fmt.Sprintf(cause, c.Family, c.Table, tunnel.name),
					suspect.remedy([]podLink{tunnel}))
			}
		}
	}
}

// checkRuleOrder finds a catch-all rule that keeps packets from reaching our chains.
func (e *exam) checkRuleOrder(t netutil.Table) {
	for _, chain := range node.ChainsIn(t) {
		rule := t.Shadow(chain)
		cause := fmt.Sprintf("the rule %s comes before our jump to %s", rule, chain.Name)
		if rule != "" && t.Listed() {
			program := strings.TrimSuffix(t.Program()+" -t "+t.Name, " -t filter")
			e.fail(unreachable, cause, fmt.Sprintf("%[1]s -D %[2]s && %[1]s -A %[2]s", program, strings.TrimPrefix(rule, "-A ")))
		} else if rule != "" { // iptables cannot move the rule, so move our jump
			repair := func() ([]string, error) { return e.moveChains([]netutil.Chain{chain}) }
			e.report(Finding{Failure, unreachable, cause, e.command("doctor --fix"), repair})
		}
	}
}

// checkOtherBackEnd checks a table on the back end that the host's iptables does not use. The kernel still applies its rules.
func (e *exam) checkOtherBackEnd(t netutil.Table, hostBackEnd string, all []netutil.Table) {
	split := fmt.Sprintf("rules are split between back ends: the host's iptables uses %s, but %s -t %s", hostBackEnd, t.Program(), t.Name)
	ours, bridge := node.ChainsIn(t), e.Network.Bridge
	familyInUse := !t.IPv6 || slices.ContainsFunc(all, func(o netutil.Table) bool { return o.IPv6 && len(node.ChainsIn(o)) > 0 })
	hostDrops := slices.ContainsFunc(all, func(o netutil.Table) bool {
		return o.BackEnd == hostBackEnd && o.IPv6 == t.IPv6 && dropsByDefault(o, bridge)
	})
	switch {
	case len(ours) > 0:
		repair := func() ([]string, error) { return e.moveChains(ours) }
		f := Finding{Warning, "our rules do not show in iptables -S", split + " holds ours", e.command("doctor --fix"), repair}
		if hostDrops {
			f.Severity, f.Symptom = Failure, unreachable
		}
		e.report(f)
	case dropsByDefault(t, bridge) && familyInUse:
		policy := culprit{Drop: nftrace.Drop{Table: t.Name, BaseChain: "FORWARD", Hook: "forward"}, program: t.Program()}
		e.fail(unreachable, split+" has the FORWARD policy DROP", policy.remedy(e.podLinks()))
	case slices.Contains(t.Chains(), "KUBE-SERVICES") || slices.Contains(t.Chains(), "DOCKER"):
		remedy := "update-alternatives --set iptables /usr/sbin/iptables-" + t.BackEnd + "   # then reboot"
		e.warn("Services or published ports work only from some clients", split+" holds kube-proxy's or Docker's rules", remedy)
	}
}

// dropsByDefault reports whether the policy is DROP, with no exception for the bridge.
func dropsByDefault(t netutil.Table, bridge string) bool {
	exempts := func(rule string) bool {
		return strings.HasSuffix(rule, " -i "+bridge+" -j ACCEPT") && !strings.Contains(rule, " ! ")
	}
	return slices.Contains(t.Lines, "-P FORWARD DROP") && len(node.ChainsIn(t)) == 0 &&
		!slices.ContainsFunc(rulesOf(t.Lines, "FORWARD"), exempts)
}

// moveChains removes our chains from the wrong back end, then runs checkNode's repair to create them in the right one.
func (e *exam) moveChains(chains []netutil.Chain) (done []string, err error) {
	for _, chain := range chains {
		if err := chain.Remove(); err != nil {
			return done, err
		}
		done = append(done, "removed "+chain.String())
	}
	restored, errs := Repair([]Check{e.run("node", e.checkNode)})
	return append(done, restored...), errors.Join(errs...)
}
