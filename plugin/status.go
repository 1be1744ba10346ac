package plugin

import "github.com/containernetworking/cni/pkg/types"

func netStatus(c *call) error {
	conf, err := parseNetConfig(c.document, c.network)
	if err != nil {
		return err
	}
	if _, err := parseSiblingKeys(c.document); err != nil {
		return err
	}
	allocator, err := c.allocator(conf.Bridge)
	if err != nil {
		return err
	}
	if err := allocator.configure(requested{}); err != nil {
		if allocator.delegated() {
			return unavailable(err) // the IPAM plugin may be installed later
		}
		return err
	}
	if err := allocator.fillSegment(&conf.Segment); err != nil {
		return err
	}
	if err := c.checkNodeReady(conf); err != nil {
		return unavailable(err)
	}
	return unavailable(allocator.ready())
}

func (c *call) checkNodeReady(conf netConfig) error {
	bridge, err := c.node.FindBridge(conf.Bridge)
	if err == nil {
		conf.mtu, err = c.node.PodMTU(conf.mtu, bridge)
	}
	if err == nil {
		_, err = c.node.Assess(conf.Segment, bridge, conf.mtu)
	}
	if err != nil {
		return err
	}
	return c.node.CheckRoom(bridge)
}

// unavailable gives err the code with which STATUS says that ADD would fail.
func unavailable(err error) error {
	if err == nil || codeOf(err) == types.ErrLimitedConnectivity {
		return err
	}
	return codedError{types.ErrPluginNotAvailable, err}
}
