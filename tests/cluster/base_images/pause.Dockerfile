# A substitute for the pod sandbox image. The build context is the executable's directory.
FROM scratch
COPY catatonit /pause
USER 65535:65535
ENTRYPOINT ["/pause", "-P"]
