# Build the package, and then this with the tarball alone in its context:
#
#   ./bazelw build //:package
#   mkdir image && cp bazel-bin/tenon-*.tar.gz image
#   docker build -f server/deploy/Dockerfile -t tenon image
#   docker run --gpus all -p 127.0.0.1:8000:8000 -v "$PWD/models:/mnt/models:ro" tenon
#
# For the CPU alone, pass --build-arg BASE=ubuntu:24.04.
ARG BASE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04
FROM $BASE
ADD tenon-*.tar.gz /opt/
RUN ln -s /opt/tenon-*/bin/tenon /usr/local/bin/tenon
USER 65534
EXPOSE 8000
ENTRYPOINT ["tenon", "serve"]
CMD ["/mnt/models", "--host=0.0.0.0"]
