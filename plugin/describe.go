package plugin

import (
	"bytes"
	"cmp"

	"weave-cni/ipam"
)

// A Network is a network configuration with this node's defaults filled in.
type Network struct {
	Name                           string
	Bridge                         string
	MTU                            int // 0 if it follows the bridge's
	HairpinMode, IsGateway, IPMasq bool
	Delegate                       string // the IPAM plugin, or "" for the built-in allocator
	DataDir                        string
	Pools                          []ipam.Pool // none if there is a Delegate
	// Refusal says why ADD would refuse the configuration, though the rest is as running pods have it:
	// it has a key of another plugin that weave-net cannot honour.
	Refusal error
}

// Describe reads a configuration as weave-net in pluginDir would, and changes nothing.
func Describe(config []byte, pluginDir string, getenv func(string) string) (Network, error) {
	c := &call{pluginDir: pluginDir, getenv: getenv}
	if err := c.readConfig(bytes.NewReader(config)); err != nil {
		return Network{}, err
	}
	conf, _ := parseNetConfig(c.document, c.network) // c.document.err reports the error below
	network := Network{
		Name: c.network, Bridge: conf.Bridge, MTU: conf.mtu, HairpinMode: conf.Hairpin, IsGateway: conf.IsGateway, IPMasq: conf.Masquerade,
		Delegate: parseDelegate(c.document),
	}
	_, network.Refusal = parseSiblingKeys(c.document)
	if network.Delegate != "" {
		return network, c.document.err()
	}
	b, err := c.configuredBuiltin(requested{})
	network.DataDir, network.Pools = b.dataDir, b.request.Pools
	if err != nil {
		return network, cmp.Or(network.Refusal, err) // a refused key may be the cause
	}
	return network, nil
}
