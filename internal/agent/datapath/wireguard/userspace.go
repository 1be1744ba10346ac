package wireguard

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.zx2c4.com/wireguard/conn"
	wireguardgo "golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"

	"weave-cni/internal/node"
)

// socketPath is where wgctrl, and wg(8), look for a device in user space.
const socketPath = "/var/run/wireguard/" + node.EncryptedTunnel + ".sock"

// userspace is wireguard-go, in this process.
type userspace struct {
	device   *wireguardgo.Device
	listener net.Listener
}

// addTUN creates a link that stays when the agent stops. So do its routes, and packets are dropped with no error for their senders.
func addTUN() error {
	link := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: node.EncryptedTunnel}, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1,
	}
	err := netlink.LinkAdd(link)
	for _, queue := range link.Fds {
		_ = queue.Close()
	}
	return err
}

func startUserspace(mtu int) (*userspace, error) {
	link, err := tun.CreateTUN(node.EncryptedTunnel, mtu)
	if err != nil {
		return nil, fmt.Errorf("start wireguard-go on %s; if another program holds that link, stop it: %w", node.EncryptedTunnel, err)
	}
	listener, err := listen()
	if err != nil {
		_ = link.Close()
		return nil, fmt.Errorf("start wireguard-go: %w", err)
	}
	// Its log would have a line for each packet to a peer that is down. The probes report those.
	u := &userspace{wireguardgo.NewDevice(link, conn.NewDefaultBind(), wireguardgo.NewLogger(wireguardgo.LogLevelSilent, "")), listener}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go u.device.IpcHandle(client)
		}
		u.device.Close()
	}()
	return u, nil
}

// listen opens the socket to root alone, since it tells the keys.
func listen() (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(socketPath), 0o700); err != nil {
		return nil, err
	}
	_ = os.Remove(socketPath) // an earlier agent's; if it stays, Listen fails
	listener, err := net.Listen("unix", socketPath)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socketPath, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func (u *userspace) isRunning() bool {
	select {
	case <-u.device.Wait():
		return false
	default:
		_, err := os.Lstat(socketPath)
		return err == nil
	}
}

func (u *userspace) stop() {
	u.device.Close()
	_ = u.listener.Close()
}
