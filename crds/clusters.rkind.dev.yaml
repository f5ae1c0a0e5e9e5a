apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.rkind.dev
spec:
  group: rkind.dev
  names:
    kind: Cluster
    plural: clusters
    shortNames:
    - rkc
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.derived.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .status.endpoint
      name: Endpoint
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Kubernetes cluster whose nodes are containers.
        properties:
          spec:
            description: A Kubernetes cluster whose nodes are containers.
            properties:
              certificateAuthorities:
                description: "CAs to trust for pulls: PEM files; for the operator, `configmap/NAME` or `secret/NAME`."
                items:
                  type: string
                type: array
              cgroupDriver:
                description: |-
                  The cgroup driver of the kubelet and containerd. The default is `systemd`, or `cgroupfs`
                  below Kubernetes 1.24.
                enum:
                - systemd
                - cgroupfs
                - null
                nullable: true
                type: string
              containerdConfigPatches:
                description: Merge patches, in TOML, for containerd's configuration.
                items:
                  type: string
                type: array
              containerdConfigPatchesJSON6902:
                description: JSON patches (RFC 6902), in JSON, for containerd's configuration.
                items:
                  type: string
                type: array
              engine:
                description: "For the operator: where the nodes run. The default is the operator's own engine. It cannot change."
                properties:
                  pod:
                    description: An engine for this cluster alone, in a pod that the management cluster schedules.
                    nullable: true
                    properties:
                      affinity:
                        description: "As in a pod. Engine pods have the label `app.kubernetes.io/name: rkind-engine`."
                        nullable: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: As in a pod.
                        type: object
                      priorityClassName:
                        description: As in a pod.
                        nullable: true
                        type: string
                      storage:
                        description: The size of the claim that holds the images and the nodes' data. The default is `20Gi`.
                        nullable: true
                        x-kubernetes-int-or-string: true
                      storageClassName:
                        description: The claim's class. The default is the management cluster's.
                        nullable: true
                        type: string
                      tolerations:
                        description: As in a pod.
                        items:
                          description: Passed on as it is, for the management cluster's API to check.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      topologySpreadConstraints:
                        description: As in a pod.
                        items:
                          description: Passed on as it is, for the management cluster's API to check.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                  remote:
                    description: A Docker or Podman on another machine.
                    nullable: true
                    properties:
                      endpoint:
                        description: Its address, as `tcp://HOST:PORT`.
                        maxLength: 300
                        type: string
                      tlsSecret:
                        description: A Secret in the resource's namespace, with `ca.crt`, `tls.crt` and `tls.key`.
                        type: string
                    required:
                    - endpoint
                    - tlsSecret
                    type: object
                type: object
                x-kubernetes-validations:
                - rule: "!(has(self.pod) && has(self.remote))"
                  message: "`pod` and `remote` both choose the engine; keep one"
              featureGates:
                additionalProperties:
                  type: boolean
                description: Feature gates for every Kubernetes component.
                type: object
              image:
                description: The node image, in place of `version`.
                nullable: true
                type: string
              images:
                description: Images of the engine to keep loaded on every node.
                items:
                  type: string
                type: array
              kubeadmConfigPatches:
                description: Merge patches (RFC 7386), in YAML, for the kubeadm documents of every node.
                items:
                  type: string
                type: array
              kubeadmConfigPatchesJSON6902:
                description: JSON patches (RFC 6902) for the kubeadm documents of every node.
                items:
                  description: A JSON patch and the kubeadm document that it is for.
                  properties:
                    group:
                      description: The document's API group, such as `kubeadm.k8s.io`.
                      type: string
                    kind:
                      default: ""
                      description: The document's kind, such as `ClusterConfiguration`.
                      type: string
                    patch:
                      description: The operations, in YAML or JSON.
                      type: string
                    version:
                      description: The document's API version. Without `group` and `version`, any version matches.
                      type: string
                  required:
                  - patch
                  type: object
                type: array
              manifests:
                description: "Objects to keep applied: files and folders; for the operator, `configmap/NAME` or `secret/NAME`."
                items:
                  type: string
                type: array
              networking:
                description: Addresses, and the components that route them.
                properties:
                  apiServerAddress:
                    description: The host address that the API listens on. The default is `127.0.0.1`, or `::1` for `ipv6`.
                    nullable: true
                    type: string
                  apiServerPort:
                    description: The host port of the API. With 0, the default, or -1, rkind picks one and keeps it.
                    format: int32
                    maximum: 65535.0
                    minimum: -1.0
                    type: integer
                  disableDefaultCNI:
                    description: Leave out kindnet, so that you can install another CNI.
                    type: boolean
                  dnsSearch:
                    description: The nodes' DNS search domains. By default they inherit the engine's; `[]` removes them.
                    items:
                      type: string
                    nullable: true
                    type: array
                  ipFamily:
                    description: The address families of pods and Services. The default is `ipv4`.
                    enum:
                    - ipv4
                    - ipv6
                    - dual
                    type: string
                  kubeProxyMode:
                    description: kube-proxy's mode, or `none` to leave it out. The default is `iptables`.
                    enum:
                    - iptables
                    - ipvs
                    - nftables
                    - none
                    type: string
                  nodeSubnet:
                    description: |-
                      Put the nodes on a network of their own with this IPv4 range, and optionally an IPv6 range
                      after a comma. By default they share the network `kind`.
                    nullable: true
                    type: string
                  podSubnet:
                    description: The pods' range. The default is `10.244.0.0/16`, `fd00:10:244::/56`, or both for `dual`.
                    nullable: true
                    type: string
                  serviceSubnet:
                    description: The Services' range. The default is `10.96.0.0/16`, `fd00:10:96::/112`, or both for `dual`.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - rule: "!has(self.podSubnet) || !has(self.serviceSubnet) || self.podSubnet != self.serviceSubnet"
                  message: pods and Services need ranges that are apart
              nodes:
                description: The nodes. The default is one control plane.
                items:
                  description: One node, or several alike.
                  properties:
                    extraMounts:
                      description: Paths of the engine's host to mount in the node.
                      items:
                        properties:
                          containerPath:
                            description: The absolute path in the node.
                            type: string
                          hostPath:
                            description: The path on the engine's host. A relative one starts at the manifest's folder.
                            type: string
                          propagation:
                            description: Which side sees mounts that the other makes below the path. The default is `None`.
                            enum:
                            - None
                            - HostToContainer
                            - Bidirectional
                            type: string
                          readOnly:
                            description: Mount it read-only.
                            type: boolean
                          selinuxRelabel:
                            description: Relabel the path for SELinux.
                            type: boolean
                        required:
                        - containerPath
                        - hostPath
                        type: object
                        x-kubernetes-validations:
                        - rule: self.hostPath.startsWith('/') && self.containerPath.startsWith('/')
                          message: both paths must be absolute
                      type: array
                      maxItems: 2000
                    extraPortMappings:
                      description: Ports of the node to publish on the engine's host.
                      items:
                        properties:
                          containerPort:
                            description: The port in the node.
                            format: int32
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          hostPort:
                            description: The port on the host. With 0, the default, rkind picks one; with -1 the engine does.
                            format: int32
                            maximum: 65535.0
                            minimum: -1.0
                            type: integer
                          listenAddress:
                            description: The host address to listen on. The default is `0.0.0.0`, or `::` for `ipv6`.
                            nullable: true
                            type: string
                          protocol:
                            description: The default is `TCP`.
                            enum:
                            - TCP
                            - UDP
                            - SCTP
                            type: string
                        required:
                        - containerPort
                        type: object
                      type: array
                      maxItems: 2000
                    image:
                      description: The node image, in place of the cluster's.
                      nullable: true
                      type: string
                    kubeadmConfigPatches:
                      description: Merge patches for this node's kubeadm documents, applied after the cluster's.
                      items:
                        type: string
                      type: array
                    kubeadmConfigPatchesJSON6902:
                      description: JSON patches for this node's kubeadm documents, applied last.
                      items:
                        description: A JSON patch and the kubeadm document that it is for.
                        properties:
                          group:
                            description: The document's API group, such as `kubeadm.k8s.io`.
                            type: string
                          kind:
                            default: ""
                            description: The document's kind, such as `ClusterConfiguration`.
                            type: string
                          patch:
                            description: The operations, in YAML or JSON.
                            type: string
                          version:
                            description: The document's API version. Without `group` and `version`, any version matches.
                            type: string
                        required:
                        - patch
                        type: object
                      type: array
                    labels:
                      additionalProperties:
                        type: string
                      description: Labels for the Node object.
                      type: object
                    name:
                      description: Names the nodes `<cluster>-<name>`, `<cluster>-<name>2` and so on. The default is the role.
                      nullable: true
                      type: string
                    replicas:
                      description: How many such nodes there are. The default is 1.
                      format: int32
                      maximum: 250.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    resources:
                      description: Limits on the container, which are also the node's allocatable resources.
                      properties:
                        cpu:
                          description: CPUs, such as `2` or `500m`.
                          nullable: true
                          x-kubernetes-int-or-string: true
                        memory:
                          description: Memory, such as `4Gi`.
                          nullable: true
                          x-kubernetes-int-or-string: true
                      type: object
                    role:
                      default: control-plane
                      description: What the node runs. The default is `control-plane`.
                      enum:
                      - control-plane
                      - worker
                      type: string
                    taints:
                      description: Taints for the Node object.
                      items:
                        properties:
                          effect:
                            description: What happens to pods that do not tolerate the taint.
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            description: The taint's key.
                            type: string
                          value:
                            description: The taint's value.
                            type: string
                        required:
                        - effect
                        - key
                        type: object
                      type: array
                  type: object
                  x-kubernetes-validations:
                  - rule: "!has(self.replicas) || self.replicas < 2 || !has(self.extraPortMappings) || self.extraPortMappings.all(p, !has(p.hostPort) || p.hostPort < 1)"
                    message: replicas cannot share a host port; leave `hostPort` out to have one picked
                type: array
                x-kubernetes-validations:
                - rule: size(self) == 0 || self.exists(n, n.role == 'control-plane' && (!has(n.replicas) || n.replicas > 0))
                  message: there is no control plane
                maxItems: 250
              proxy:
                description: The nodes' proxy. The default is that of rkind's environment when a container is made.
                nullable: true
                properties:
                  http:
                    description: The nodes' `HTTP_PROXY`.
                    nullable: true
                    type: string
                  https:
                    description: The nodes' `HTTPS_PROXY`.
                    nullable: true
                    type: string
                  noProxy:
                    description: What to reach directly, beside the cluster's own names and ranges.
                    items:
                      type: string
                    type: array
                type: object
              registries:
                description: Mirrors, caches and logins of other registries.
                items:
                  properties:
                    cache:
                      description: Pull through a cache on the engine, which outlives the cluster. It pulls from the first mirror, if any.
                      type: boolean
                    host:
                      description: The registry, as image names or a mirror's URL spell it, such as `docker.io` or `example.com:5000`.
                      type: string
                    mirrors:
                      description: URLs to try, in order, before the registry itself.
                      items:
                        type: string
                      type: array
                    passwordFrom:
                      description: "Where the password is: a file or `env:NAME`; for the operator, `secret/NAME/KEY`."
                      nullable: true
                      type: string
                    username:
                      description: The user to log in as.
                      nullable: true
                      type: string
                  required:
                  - host
                  type: object
                type: array
              registry:
                description: Run a registry that the host pushes to and pods pull from.
                nullable: true
                properties:
                  port:
                    description: The port on the host's loopback. The host pushes to `localhost:PORT/name`, and pods pull the same name.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                required:
                - port
                type: object
              runtimeConfig:
                additionalProperties:
                  type: string
                description: The API server's `--runtime-config`.
                type: object
              stopped:
                description: Stop the nodes, which frees their CPU and memory and keeps their data.
                type: boolean
              suspend:
                description: "Leave the cluster as it is: neither the operator nor `apply` changes it."
                type: boolean
              ttl:
                description: "For the operator: how long after its creation the resource is deleted, with its cluster, such as `8h` or `3d`."
                nullable: true
                type: string
                x-kubernetes-validations:
                - rule: self.matches('^([0-9]+ ?[a-z]+ ?)+$')
                  message: write it like 90m, 8h or 3d
              version:
                description: The Kubernetes version, such as `1.34` or `1.34.3`. It picks a stock node image.
                nullable: true
                type: string
                x-kubernetes-validations:
                - rule: self.matches('^v?1[.][0-9]+([.][0-9]+)?$')
                  message: write it like 1.34 or 1.34.3
            type: object
            x-kubernetes-validations:
            - rule: (has(self.engine) && has(self.engine.pod)) == (has(oldSelf.engine) && has(oldSelf.engine.pod))
              message: a cluster cannot move to another engine; make a new resource
            - rule: "(has(self.engine) && has(self.engine.remote) ? self.engine.remote.endpoint : '') == (has(oldSelf.engine) && has(oldSelf.engine.remote) ? oldSelf.engine.remote.endpoint : '')"
              message: a cluster cannot move to another endpoint; make a new resource
            - rule: "!(has(self.version) && has(self.image))"
              message: "`version` and `image` both choose the node image; keep one"
          status:
            description: What was last observed. It is never read as input.
            nullable: true
            properties:
              clusterName:
                description: What the cluster is called on its engine, where that differs from the resource's name.
                nullable: true
                type: string
              conditions:
                description: "`Ready`, and while it is false, `Reconciling` or `Stalled`."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              derived:
                description: Settings that follow from the spec, the node image and the host.
                nullable: true
                properties:
                  cgroupDriver:
                    description: The driver of both the kubelet and containerd.
                    enum:
                    - systemd
                    - cgroupfs
                    type: string
                  featureGates:
                    additionalProperties:
                      type: boolean
                    description: The spec's feature gates, and those that the host requires.
                    type: object
                  kubeadmApiVersion:
                    description: The `apiVersion` that kubeadm patches must name, if they name one.
                    type: string
                  kubernetesVersion:
                    description: The version in the first control plane's image.
                    type: string
                  reasons:
                    description: Every derived value, with its reason.
                    items:
                      properties:
                        because:
                          description: Why.
                          type: string
                        setting:
                          description: What was set.
                          type: string
                        value:
                          description: What it was set to.
                          type: string
                      required:
                      - because
                      - setting
                      - value
                      type: object
                    type: array
                  rootless:
                    description: Whether the engine runs without root.
                    type: boolean
                required:
                - cgroupDriver
                - kubeadmApiVersion
                - kubernetesVersion
                - rootless
                type: object
              endpoint:
                description: The URL of the cluster's API.
                nullable: true
                type: string
              engine:
                description: The engine that the operator has reached for this resource.
                nullable: true
                type: string
              nodes:
                description: The nodes that exist.
                items:
                  properties:
                    address:
                      description: The node's fixed address.
                      type: string
                    name:
                      description: The name of the container and of the Node object.
                      type: string
                    ready:
                      description: Whether the kubelet has reported Ready since the container last started.
                      type: boolean
                    role:
                      description: What the node runs.
                      enum:
                      - control-plane
                      - worker
                      type: string
                    state:
                      description: "The container's state: `running`, `paused`, `stopped`, `created` or `missing`."
                      type: string
                    version:
                      description: The node's Kubernetes version.
                      type: string
                  required:
                  - address
                  - name
                  - ready
                  - role
                  - state
                  - version
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
            type: object
            default:
              observedGeneration: -1
        required:
        - spec
        title: Cluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
