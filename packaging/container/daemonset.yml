# Runs ioregime on every Linux node. docs/containers.md has the steps, and the additions that canaries need.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ioregime
  labels:
    app.kubernetes.io/name: ioregime
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ioregime
  updateStrategy:
    rollingUpdate:
      # With the default of 1, one node whose pod cannot stop would block the update of all others.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ioregime
    spec:
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      # A Service named ioregime would otherwise add IOREGIME_* variables.
      enableServiceLinks: false
      # Set this to true on nodes that run Slurm or HTCondor jobs, to measure the wait of each job.
      hostPID: false
      containers:
        - name: ioregime
          # Replace this with the name under which you pushed the image.
          image: localhost/ioregime
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            # The state directory and the canaries' directories are named after the node, and not after the pod.
            - name: IOREGIME_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 10469
          readinessProbe:
            # With TLS or passwords, replace httpGet by `tcpSocket: {port: metrics}`.
            httpGet:
              path: /-/ready
              port: metrics
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            # Lustre's debugfs and the NFS statistics in /proc/1/mountstats are readable only by their owner, uid 0.
            runAsUser: 0
            runAsGroup: 0
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: proc
              mountPath: /host/proc
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: sys
              mountPath: /host/sys
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: state
              mountPath: /var/lib/ioregime
            # Do not use subPath here, because Kubernetes does not update such a mount.
            - name: config
              mountPath: /etc/ioregime/config.d
              readOnly: true
      volumes:
        - name: proc
          hostPath:
            path: /proc
            type: Directory
        - name: sys
          hostPath:
            path: /sys
            type: Directory
        - name: state
          hostPath:
            path: /var/lib/ioregime
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: ioregime
            optional: true
