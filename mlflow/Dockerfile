FROM python:3.14-slim
RUN pip install --no-cache-dir mlflow==3.19.0 "psycopg2-binary>=2.9,<3" "boto3>=1.35,<2"
RUN useradd --create-home --uid 1000 mlflow
COPY start.sh /start.sh
USER 1000
WORKDIR /home/mlflow
# Inside the container only: whoever runs it decides where the port is published.
ENV MLFLOW_HOST=0.0.0.0
EXPOSE 5000
CMD ["sh", "/start.sh"]
