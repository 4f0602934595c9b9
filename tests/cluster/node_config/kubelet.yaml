apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/kubelet/volume-plugins
clusterDomain: cluster.local
clusterDNS: [$address]
resolvConf: ""
# Only the test's network namespace can reach the kubelet's port.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
featureGates: {KubeletInUserNamespace: true}
# No image can be pulled again, and the host's disk usage is not the node's concern.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 0%}
