// Package installer keeps the plugin's files on the node. One controller installs the programs before
// the network is made; another writes the conflist last, since that makes the node Ready.
package installer

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/encryption"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/api"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/node"
	"weave-cni/plugin"
)

// Installed is published once the programs are in place. From then on the plugin gives out only granted addresses.
type Installed struct {
	// These come from the conflist, which the operator may have edited, so that the agent and ADD write the same iptables rules.
	NetworkName string
	Masquerade  bool

	warnings []string // already logged
}

// PluginInputs show whether the node may be changed: it must have an address, a usable range and a decision on encryption,
// and enforce policy; and in a move, the old network must be gone.
type PluginInputs struct {
	Policy     reconcile.Input[enforcer.Status]
	Underlay   reconcile.Input[underlay.Endpoint]
	Ranges     reconcile.Input[ranges.Verdict]
	Encryption reconcile.Input[encryption.Decision]
	Stage      reconcile.Input[move.Stage]
}

type pluginInstaller struct {
	config config.Config
	host   *node.Node
	in     PluginInputs
	out    *reconcile.Output[Installed]

	prepared    bool
	warnings    []string
	fingerprint string // of the files when the conflist was last read
	refusal     error  // why ADD refuses that conflist
}

// NewPlugin returns the controller that installs the programs and removes Weave Net, once.
func NewPlugin(c config.Config, host *node.Node, in PluginInputs, out *reconcile.Output[Installed]) *reconcile.Loop {
	p := &pluginInstaller{config: c, host: host, in: in, out: out}
	loop := &reconcile.Loop{Name: "plugin", Reason: api.ReasonInstallFailed, Interval: checkInterval, Reconcile: p.reconcile}
	return loop.Watch(0, in.Policy, in.Underlay, in.Ranges, in.Encryption, in.Stage)
}

func (p *pluginInstaller) reconcile(context.Context) error {
	var err error
	if !p.prepared && p.mayPrepare() {
		err = p.prepare()
		p.prepared = err == nil
	}
	// An earlier agent's work is kept up even so: its routes need neither policy nor a new install.
	if !p.prepared && (!p.isMember() || !p.hasJoined()) {
		return err // if it is nil, the controller that we wait for reports why
	}
	return errors.Join(err, p.describe())
}

func (p *pluginInstaller) describe() error {
	now := fingerprint()
	if now == p.fingerprint {
		return p.refusal
	}
	configs, err := cniconf.Load(dirs.Conf)
	if err != nil {
		return err
	}
	p.fingerprint = now
	network := describeNetwork(configs)
	p.out.PublishIfChanged(&Installed{network.Name, network.IPMasq, p.warnings})
	if p.refusal = network.Refusal; p.refusal != nil {
		p.refusal = fmt.Errorf("no pod can start, since the plugin refuses its configuration in %s: %w", dirs.Conf, p.refusal)
	}
	return p.refusal
}

func (p *pluginInstaller) mayPrepare() bool { return p.isMember() && p.in.Policy.Load() != nil }

func (p *pluginInstaller) isMember() bool {
	if stage := p.in.Stage.Load(); stage == nil || stage.Beside {
		return false
	}
	return p.in.Underlay.Load() != nil && p.in.Ranges.Load().Accepted() && p.in.Encryption.Load() != nil
}

func (p *pluginInstaller) hasJoined() bool {
	_, err := p.host.Link(node.UnicastTunnel)
	return err == nil && IsInstalled(p.config)
}

func (p *pluginInstaller) prepare() (err error) {
	if p.warnings, err = runInstall(p.config, true, p.warnings); IsInstalled(p.config) {
		err = nil // an earlier install will do; the conflist controller tries again, and reports the failure
	}
	if err := errors.Join(err, p.loadBridgeNetfilter()); err != nil {
		return err
	}
	return migrate.RemoveWeaveNet(p.host)
}

// loadBridgeNetfilter runs modprobe if it must: the kernel never autoloads br_netfilter.
func (p *pluginInstaller) loadBridgeNetfilter() error {
	if _, err := p.host.Sysctl("bridge/bridge-nf-call-iptables"); err == nil {
		return nil
	}
	if output, err := exec.Command("modprobe", "br_netfilter").CombinedOutput(); err != nil {
		return fmt.Errorf("load the kernel module br_netfilter, which Services and NetworkPolicy need: %w: %.200s", err, output)
	}
	return nil
}

// describeNetwork returns the defaults if the conflist is missing or broken. ADD and the doctor report that error.
func describeNetwork(configs []cniconf.Config) plugin.Network {
	_, request := cniconf.FirstWith(configs, plugin.NetName)
	network, err := plugin.Describe(request, dirs.Bin, func(string) string { return "" })
	if err != nil {
		return plugin.Network{Name: "weave", IPMasq: true}
	}
	return network
}
