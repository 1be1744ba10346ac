package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api"
	"weave-cni/internal/node/grant"
)

// A pool lets Pods share the values that many of them have. It is safe for concurrent use.
type pool[T any] struct {
	mutex  sync.Mutex
	values map[string]T
}

func (p *pool[T]) share(key string, value T) T {
	const maxValues = 20_000 // then it starts over, to be rid of those that have gone
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if shared, has := p.values[key]; has {
		return shared
	}
	if p.values == nil || len(p.values) >= maxValues {
		p.values = map[string]T{}
	}
	p.values[key] = value
	return value
}

var (
	sharedNames pool[string]
	sharedPorts pool[[]cluster.NamedPort]
)

func reducePod(p *corev1.Pod) *cluster.Pod {
	pod := &cluster.Pod{
		Node:      sharedNames.share(p.Spec.NodeName, p.Spec.NodeName),
		Namespace: p.Namespace, Name: p.Name, UID: cmp.Or(p.Annotations[corev1.MirrorPodAnnotationKey], string(p.UID)),
		HostNetwork: p.Spec.HostNetwork, Labels: cluster.LabelsOf(p.Labels), OldNetwork: reduce.OldNetwork(&p.ObjectMeta, &p.Spec),
	}
	pod.OldPassword = pod.OldNetwork == api.WeaveNet && reduce.Password(&p.Spec) != nil
	if text := p.Annotations[grant.FixedAnnotation]; strings.TrimSpace(text) != "" && !p.Spec.HostNetwork {
		addrs, _ := grant.ParseFixed(text) // ADD reports the error
		pod.Fixed = &cluster.FixedRequest{Addrs: addrs, Created: p.CreationTimestamp.Time}
	}
	for _, ip := range p.Status.PodIPs {
		pod.Addrs = reduce.AppendAddr(pod.Addrs, ip.IP)
	}
	for i, container := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		sidecar := container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
		for _, port := range container.Ports {
			if port.Name != "" && (i < len(p.Spec.Containers) || sidecar) {
				named := cluster.NamedPort{Name: port.Name, Protocol: protocol(&port.Protocol), Number: uint16(port.ContainerPort)}
				pod.Ports = append(pod.Ports, named)
			}
		}
	}
	pod.Ports = sharedPorts.share(fmt.Sprint(pod.Ports), pod.Ports)
	return pod
}

// packPod reduces a Pod, and makes its names parts of one string with its key, which saves a tenth of its memory.
func packPod(p *corev1.Pod) (key string, pod *cluster.Pod) {
	pod = reducePod(p)
	all := pod.String() + pod.UID
	key, pod.UID = all[:len(all)-len(pod.UID)], all[len(all)-len(pod.UID):]
	pod.Namespace, pod.Name = key[:len(pod.Namespace)], key[len(key)-len(pod.Name):]
	return key, pod
}
