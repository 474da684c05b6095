apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the test's own namespace can reach it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
resolvConf: ""
# Under an emulator, all is slow.
runtimeRequestTimeout: 20m
nodeStatusUpdateFrequency: 1m
localStorageCapacityIsolation: false
evictionHard: {}
imageGCHighThresholdPercent: 100
