use std::sync::Arc;

async fn app(context: Arc<quaycat::Context>) -> quaycat::Result<axum::Router> {
    logging::init(&context);
    logging::service(context).await
}

quaycat::export_service!(app);
